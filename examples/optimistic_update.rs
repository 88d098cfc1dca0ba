//! Updating a znode with no lock: read, compute, and write only if nobody else has written since.
//!
//! That suits a small value with few writers. With many, most tries fail, and a lock is faster.

mod common;

use anyhow::{Result, ensure};
use quorlock_client::blocking::Client;
use quorlock_client::{Code, Create};

/// Returns how many tries lost to another writer.
fn add_one(client: &Client, path: &str) -> Result<u32> {
    let mut conflicts = 0;
    loop {
        let node = client.get(path)?;
        let count: u64 = str::from_utf8(&node.value)?.parse()?;
        match client.set(path, (count + 1).to_string(), Some(node.stat.version)) {
            Ok(_) => return Ok(conflicts),
            // Only this error is safe to retry. After `OutcomeUnknown` the write may have been made.
            Err(error) if error.code() == Some(Code::BadVersion) => conflicts += 1,
            Err(error) => return Err(error.into()),
        }
    }
}

fn main() -> Result<()> {
    let (client, path) = (common::connect()?, common::unique("counter"));
    client.create(Create::new(&path).value("0"))?;
    let conflicts = common::on_hosts(4, |_, client| {
        (0..25).map(|_| add_one(client, &path)).sum::<Result<u32>>()
    })?;

    let count = String::from_utf8(client.get(&path)?.value.into())?;
    client.delete(&path, None)?;
    println!(
        "100 updates made a count of {count}, after {} retries.",
        conflicts.iter().sum::<u32>()
    );
    ensure!(count == "100", "an update was lost");
    Ok(())
}
