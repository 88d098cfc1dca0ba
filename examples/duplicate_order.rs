//! A customer clicks "submit order" many times, and the clicks reach different hosts.
//!
//! A plain lock would refuse only the clicks that come while the first is being handled. A minimum
//! hold refuses the later ones too, with nothing to clean up afterwards.

mod common;

use std::time::Duration;

use anyhow::{Result, ensure};
use quorlock_client::blocking::Client;
use quorlock_client::{Error, Lock};
use rusqlite::Connection;

/// Says whether this click made the order.
fn submit(client: &Client, db: &Connection, cart: &str) -> Result<bool> {
    let once =
        Lock::exclusive(format!("submit/{cart}")).at_least(Duration::from_secs(60)).no_wait();
    let guard = match client.acquire(once) {
        Err(Error::Busy(_)) => return Ok(false),
        acquired => acquired?,
    };
    db.execute("INSERT INTO orders VALUES (?1)", [cart])?;
    guard.release()?;
    Ok(true)
}

fn main() -> Result<()> {
    let (folder, cart) = (tempfile::tempdir()?, common::unique("cart"));
    let db = common::database(&folder)?;
    db.execute_batch("CREATE TABLE orders (cart TEXT)")?;

    let mut clicks =
        common::on_hosts(5, |_, client| submit(client, &common::database(&folder)?, &cart))?;
    // By now the lock has been released, and the session that had it is closed.
    clicks.push(submit(&common::connect()?, &db, &cart)?);

    let refused = clicks.iter().filter(|accepted| !**accepted).count();
    let orders = common::number(&db, "SELECT count(*) FROM orders")?;
    println!("{} clicks: {orders} order, {refused} refused.", clicks.len());
    ensure!(orders == 1, "the order was duplicated");
    Ok(())
}
