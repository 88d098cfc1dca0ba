//! One system in a comparison: its servers, and a client for them.

use std::cell::Cell;
use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;

use crate::systems::etcd::Etcd;
use crate::systems::redis::Redis;
use crate::systems::zookeeper::ZooKeeper;
use crate::systems::{Servers, Site, quorlock};

/// For a restarted server to catch up, or a new one to finish starting.
pub const SETTLING: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum System {
    Quorlock,
    QuorlockZookeeperClient,
    Zookeeper,
    Etcd,
    Redis,
}

impl fmt::Display for System {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Quorlock => "quorlock",
            Self::QuorlockZookeeperClient => "quorlock, ZooKeeper client",
            Self::Zookeeper => "ZooKeeper",
            Self::Etcd => "etcd",
            Self::Redis => "Redis",
        })
    }
}

pub enum Address {
    Quorlock(String),
    ZooKeeper(String),
    /// One server for each connection, in turn. The number is the next one's.
    ZooKeeperInTurn(Vec<String>, Cell<usize>),
    Etcd(Vec<String>),
    /// With the pause before a client tries a taken lock again.
    Redis(SocketAddr, Duration),
}

impl Address {
    /// A ZooKeeper client picks a server at random, and a follower costs each write a round trip.
    /// So that luck decides nothing, connections go to each server in turn, the leader first.
    pub fn spread_from(&self, leader: usize) -> Option<Self> {
        let Self::ZooKeeper(hosts) = self else { return None };
        Some(Self::ZooKeeperInTurn(hosts.split(',').map(Into::into).collect(), leader.into()))
    }
}

/// Evaluates `$work` with `$connect` as the client for `$address`. Each client is another type.
macro_rules! with_client {
    ($address:expr, |$connect:ident| $work:expr) => {{
        use $crate::entrant::Address;
        use $crate::systems::{etcd, quorlock, redis, zookeeper};
        match $address {
            Address::Quorlock(at) => with_client!(quorlock::connect(at), $connect, $work),
            Address::ZooKeeper(at) => with_client!(zookeeper::connect(at), $connect, $work),
            Address::ZooKeeperInTurn(all, next) => with_client!(
                zookeeper::connect(&all[next.replace(next.get() + 1) % all.len()]),
                $connect,
                $work
            ),
            Address::Etcd(at) => with_client!(etcd::connect(at), $connect, $work),
            Address::Redis(at, retry) => with_client!(redis::connect(*at, *retry), $connect, $work),
        }
    }};
    ($connection:expr, $connect:ident, $work:expr) => {{
        let $connect = async || $connection.await;
        $work
    }};
}
pub(crate) use with_client;

pub struct Entrant {
    pub system: System,
    pub servers: Box<dyn Servers>,
    pub address: Address,
}

impl Entrant {
    pub async fn start(system: System, site: &Site) -> Result<Self> {
        let (address, servers): (_, Box<dyn Servers>) = match system {
            System::Quorlock => {
                let cluster = quorlock::start(site, "native").await?;
                (Address::Quorlock(cluster.endpoints()), Box::new(cluster))
            }
            System::QuorlockZookeeperClient => {
                let cluster = quorlock::start(site, "compatible").await?;
                (Address::ZooKeeper(cluster.zookeeper_hosts()), Box::new(cluster))
            }
            System::Zookeeper => {
                let cluster = ZooKeeper::start(site).await?;
                (Address::ZooKeeper(cluster.hosts()), Box::new(cluster))
            }
            System::Etcd => {
                let cluster = Etcd::start(site).await?;
                (Address::Etcd(cluster.endpoints()), Box::new(cluster))
            }
            System::Redis => {
                let server = Redis::start(site).await?;
                (Address::Redis(server.port.public, Duration::from_millis(1)), Box::new(server))
            }
        };
        Ok(Self { system, servers, address })
    }
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}
