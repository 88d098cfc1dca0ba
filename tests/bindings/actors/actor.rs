//! The Rust client as an actor of `tests/bindings`. It only buys, and is the benchmark's yardstick.

use std::error::Error;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::time::{Duration, Instant};

use quorlock_client::Client;

async fn obey(client: &mut Option<Client>, words: &[&str]) -> Result<String, Box<dyn Error>> {
    match (words, &client) {
        (["connect", endpoints, ..], _) => *client = Some(Client::connect(endpoints).await?),
        (["buy", name, folder, count], Some(client)) => {
            for _ in 0..count.parse()? {
                let guard = client.lock(name).await?;
                let left: u64 = fs::read_to_string(format!("{folder}/stock"))?.trim().parse()?;
                guard.while_held(tokio::time::sleep(Duration::from_millis(2))).await?;
                fs::write(format!("{folder}/stock"), (left - 1).to_string())?;
                let mut sales = OpenOptions::new().append(true).open(format!("{folder}/sales"))?;
                writeln!(sales, "{} rust", guard.token())?;
                guard.release().await?;
            }
        }
        (["solo", name, count], Some(client)) => {
            let mut times = Vec::new();
            for _ in 0..count.parse()? {
                let started = Instant::now();
                client.lock(name).await?.release().await?;
                times.push(started.elapsed().as_nanos());
            }
            times.sort();
            return Ok(times[times.len() / 2].to_string());
        }
        _ => return Err("no such command".into()),
    }
    Ok(String::new())
}

fn main() -> Result<(), Box<dyn Error>> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut client = None;
        loop {
            let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await?;
            let Some(line) = line.transpose()? else { return Ok(()) };
            println!("= ok {}", obey(&mut client, &line.split(' ').collect::<Vec<_>>()).await?);
        }
    })
}
