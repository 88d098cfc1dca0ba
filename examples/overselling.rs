//! Selling a stock of 100 without selling 101.
//!
//! Two rules make it safe. Commit first, then release. And have SQL check the fencing token, because
//! a holder can freeze between its last check of the guard and its write. One does so here.

mod common;

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use quorlock_client::blocking::Client;
use quorlock_client::{Options, Token};
use rusqlite::{Connection, OptionalExtension};
use rustix::process::{Pid, Signal, getpid, kill_process};

/// Reads the stock, and shuts out every earlier holder from here on.
fn read_stock(db: &Connection, token: Token) -> Result<Option<i64>> {
    let claim = "UPDATE stock SET fence = ?1 WHERE fence <= ?1 RETURNING units";
    Ok(db.query_row(claim, [token.as_i64()], |row| row.get(0)).optional()?)
}

/// Says whether the sale was recorded. It is not if a later holder has been here.
fn sell(db: &mut Connection, token: Token, units: i64) -> Result<bool> {
    let sale = db.transaction()?;
    if sale.execute("UPDATE stock SET units = ?1 WHERE fence = ?2", [units - 1, token.as_i64()])?
        == 0
    {
        return Ok(false);
    }
    sale.execute("INSERT INTO orders (token) VALUES (?1)", [token.as_i64()])?;
    sale.commit()?;
    Ok(true)
}

fn buyer(client: &Client, lock: &str, db: &mut Connection) -> Result<()> {
    let guard = client.lock(lock)?;
    if let Some(units @ 1..) = read_stock(db, guard.token())? {
        sell(db, guard.token(), units)?;
    }
    // Only now. Released before the commit, the lock would let the next buyer read the old stock.
    Ok(guard.release()?)
}

/// Runs as a process of its own, which stops dead at the worst moment.
fn frozen_buyer(lock: &str, folder: &str) -> Result<()> {
    let client = Client::connect_with(
        common::endpoints(),
        Options::new().session_timeout(Duration::from_secs(1)),
    )?;
    let (guard, mut db) = (client.lock(lock)?, common::database(folder)?);
    let units = read_stock(&db, guard.token())?.unwrap_or_default();
    println!("read a stock of {units}");
    kill_process(getpid(), Signal::STOP)?;

    let outcome = if sell(&mut db, guard.token(), units)? { "accepted" } else { "refused" };
    println!("its guard says held = {}, and its late write was {outcome}", guard.is_held());
    Ok(())
}

fn main() -> Result<()> {
    if let [_, lock, folder] = &std::env::args().collect::<Vec<_>>()[..] {
        return frozen_buyer(lock, folder);
    }
    let (folder, lock) = (tempfile::tempdir()?, common::unique("stock"));
    let db = common::database(&folder)?;
    db.execute_batch(
        "CREATE TABLE stock (units INTEGER, fence INTEGER);
         CREATE TABLE orders (token INTEGER);
         INSERT INTO stock VALUES (100, 0)",
    )?;

    let mut frozen = Command::new(std::env::current_exe()?)
        .arg(&lock)
        .arg(folder.path())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut says = BufReader::new(frozen.stdout.take().expect("it is piped")).lines();
    println!("A buyer {} and froze.", says.next().transpose()?.unwrap_or_default());
    let others = common::on_hosts(10, |_, client| {
        let mut db = common::database(&folder)?;
        (0..15).try_for_each(|_| buyer(client, &lock, &mut db))
    });
    kill_process(Pid::from_child(&frozen), Signal::CONT)?;
    println!("It woke: {}.", says.next().transpose()?.unwrap_or_default());
    ensure!(frozen.wait()?.success(), "the frozen buyer failed");
    others?;

    let orders = common::number(&db, "SELECT count(*) FROM orders")?;
    let left = common::number(&db, "SELECT units FROM stock")?;
    println!("150 purchases tried: {orders} orders, {left} left.");
    ensure!((orders, left) == (100, 0), "the count is wrong");
    Ok(())
}
