//! A payment and a cancellation race for the same order.
//!
//! Each reads the order's state, calls another system, and writes. Under one lock for each order,
//! the loser sees what the winner did, so no order is both charged and put back on the shelf.

mod common;

use std::time::Duration;

use anyhow::{Result, ensure};
use quorlock_client::blocking::Client;
use rusqlite::Connection;

const ORDERS: i64 = 50;

fn settle(client: &Client, db: &Connection, shop: &str, order: i64, outcome: &str) -> Result<()> {
    let guard = client.lock(format!("{shop}/{order}"))?;
    let token = guard.token().as_i64();
    let claim = "UPDATE orders SET fence = ?1 WHERE id = ?2 AND fence <= ?1 AND state = 'open'";
    if db.execute(claim, [token, order])? == 1 {
        // Stands for the call to the bank, or to the warehouse.
        std::thread::sleep(Duration::from_millis(2));
        db.execute("INSERT INTO calls VALUES (?1, ?2)", (order, outcome))?;
        db.execute(
            "UPDATE orders SET state = ?1 WHERE id = ?2 AND fence = ?3",
            (outcome, order, token),
        )?;
    }
    Ok(guard.release()?)
}

fn main() -> Result<()> {
    let (folder, shop) = (tempfile::tempdir()?, common::unique("orders"));
    let db = common::database(&folder)?;
    db.execute_batch(
        "CREATE TABLE orders (id INTEGER PRIMARY KEY, state TEXT, fence INTEGER);
         CREATE TABLE calls (id INTEGER, outcome TEXT)",
    )?;
    for order in 0..ORDERS {
        db.execute("INSERT INTO orders VALUES (?1, 'open', 0)", [order])?;
    }

    common::on_hosts(2, |host, client| {
        let (db, outcome) = (common::database(&folder)?, ["paid", "cancelled"][host]);
        (0..ORDERS).try_for_each(|order| settle(client, &db, &shop, order, outcome))
    })?;

    let paid = common::number(&db, "SELECT count(*) FROM orders WHERE state = 'paid'")?;
    let settled = common::number(
        &db,
        "SELECT count(*) FROM orders JOIN calls USING (id) WHERE state = outcome",
    )?;
    let both = common::number(&db, "SELECT count(*) - count(DISTINCT id) FROM calls")?;
    println!("{paid} paid, {} cancelled.", settled - paid);
    println!("{settled} of {ORDERS} orders settled, {both} both ways.");
    ensure!((settled, both) == (ORDERS, 0), "an order went wrong");
    Ok(())
}
