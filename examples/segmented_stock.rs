//! One lock sells one unit at a time. Stock split into ten segments sells ten at a time.
//!
//! A semaphore's slot says which segment is the buyer's alone. A buyer whose segment is empty takes
//! all ten permits and spreads what is left, so every unit sells, even to a lone buyer.

mod common;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use quorlock_client::Lock;
use quorlock_client::blocking::{Client, Guard};
use rusqlite::Connection;

const UNITS: i64 = 200;

/// Stands for what makes a sale slow, such as reserving the payment.
const WORK: Duration = Duration::from_millis(10);

struct Shop {
    lock: String,
    segments: u32,
}

impl Shop {
    /// Says whether there was a unit to buy.
    fn buy(&self, client: &Client, db: &Connection) -> Result<bool> {
        let one = client.acquire(Lock::permits(&self.lock, 1, self.segments))?;
        if sell_from(db, &one, one.slots()[0])? {
            return Ok(true);
        }
        // Waiting for all permits while holding one would wait for ever.
        one.release()?;
        let all = client.acquire(Lock::permits(&self.lock, self.segments, self.segments))?;
        self.spread(db, &all)?;
        sell_from(db, &all, 0)
    }

    /// Any odd units go to the lowest segments, which are the slots that a quiet shop hands out.
    fn spread(&self, db: &Connection, all: &Guard) -> Result<()> {
        let spread = "UPDATE stock SET units = total / ?1 + (segment < total % ?1), fence = ?2
             FROM (SELECT sum(units) AS total, max(fence) AS newest FROM stock) WHERE newest <= ?2";
        ensure!(db.execute(spread, (self.segments, all.token().as_i64()))? > 0, "fenced off");
        Ok(())
    }
}

fn sell_from(db: &Connection, guard: &Guard, segment: u32) -> Result<bool> {
    let token = guard.token().as_i64();
    let claim = "UPDATE stock SET fence = ?1 WHERE segment = ?2 AND fence <= ?1 RETURNING units";
    let units: i64 = db.query_row(claim, (token, segment), |row| row.get(0))?;
    if units == 0 {
        return Ok(false);
    }
    std::thread::sleep(WORK);
    let write = "UPDATE stock SET units = ?1 WHERE segment = ?2 AND fence = ?3";
    ensure!(db.execute(write, (units - 1, segment, token))? == 1, "fenced off");
    Ok(true)
}

/// Has each buyer buy its share of the stock, and returns the sales a second.
fn sell_out(segments: u32, buyers: usize) -> Result<f64> {
    let (folder, shop) = (tempfile::tempdir()?, Shop { lock: common::unique("stock"), segments });
    let db = common::database(&folder)?;
    db.execute_batch(
        "CREATE TABLE stock (segment INTEGER PRIMARY KEY, units INTEGER, fence INTEGER)",
    )?;
    for segment in 0..segments {
        db.execute("INSERT INTO stock VALUES (?1, ?2, 0)", (segment, UNITS / i64::from(segments)))?;
    }

    let started = Instant::now();
    let bought = common::on_hosts(buyers, |_, client| {
        let db = common::database(&folder)?;
        (0..UNITS / buyers as i64)
            .map(|_| shop.buy(client, &db).map(i64::from))
            .sum::<Result<i64>>()
    })?;
    let (sold, took) = (bought.iter().sum::<i64>(), started.elapsed());
    let left = common::number(&db, "SELECT sum(units) FROM stock")?;
    println!("segments {segments}, buyers {buyers}: {sold} sold, {left} left, in {took:.1?}");
    ensure!((sold, left) == (UNITS, 0), "the count is wrong");
    ensure!(!shop.buy(&common::connect()?, &db)?, "sold a unit that was not there");
    Ok(sold as f64 / took.as_secs_f64())
}

fn main() -> Result<()> {
    let (one_lock, segmented) = (sell_out(1, 20)?, sell_out(10, 20)?);
    sell_out(10, 1)?;
    println!("Ten segments sold {:.1} times as fast as one lock.", segmented / one_lock);
    Ok(())
}
