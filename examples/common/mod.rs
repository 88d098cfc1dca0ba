//! What the examples share. Each needs a cluster: run `quorlock dev`, or set `QUORLOCK_ENDPOINTS`.

#![allow(dead_code, reason = "each example uses a part")]

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use quorlock_client::DEFAULT_ENDPOINTS;
use quorlock_client::blocking::Client;
use rusqlite::Connection;

pub fn endpoints() -> String {
    std::env::var("QUORLOCK_ENDPOINTS").unwrap_or_else(|_| DEFAULT_ENDPOINTS.into())
}

pub fn connect() -> Result<Client> {
    Ok(Client::connect(endpoints())?)
}

/// A name that no other run uses.
pub fn unique(name: &str) -> String {
    format!("{name}-{:08x}", rand::random::<u32>())
}

/// A connection to the SQLite database in `folder`. Each statement commits by itself.
pub fn database(folder: impl AsRef<Path>) -> Result<Connection> {
    let db = Connection::open(folder.as_ref().join("shop.db"))?;
    db.busy_timeout(Duration::from_secs(30))?;
    db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")?;
    Ok(db)
}

pub fn number(db: &Connection, query: &str) -> Result<i64> {
    Ok(db.query_row(query, [], |row| row.get(0))?)
}

/// Runs `work` on `count` threads at once, each with a session of its own, as separate hosts would.
pub fn on_hosts<T: Send>(
    count: usize,
    work: impl Fn(usize, &Client) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let clients = (0..count).map(|_| connect()).collect::<Result<Vec<_>>>()?;
    std::thread::scope(|scope| {
        let work = &work;
        let hosts = clients
            .iter()
            .enumerate()
            .map(|(host, client)| scope.spawn(move || work(host, client)));
        hosts
            .collect::<Vec<_>>()
            .into_iter()
            .map(|host| host.join().expect("a host panicked"))
            .collect()
    })
}
