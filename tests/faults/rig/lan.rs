//! A network namespace for each node, on one bridge, with nftables to drop what a node receives.

use std::fmt::Write;

use anyhow::Context;
use futures_util::future::try_join_all;

use super::tool;

/// The host number of this process, where the clients are. A node's is its id.
pub const CLIENTS: u64 = 254;

pub const CLIENT_PORT: u16 = 7181;
pub const PEER_PORT: u16 = 7281;

pub fn address(host: u64) -> String {
    format!("10.77.0.{host}")
}

/// The words that run a program on a node's host. `ip netns exec` would also copy the mounts, and
/// so keep other nodes' disks in use.
pub(super) fn on_host(node: u64) -> String {
    format!("nsenter --net=/run/netns/node{node}")
}

/// Packets that do not get from one host to a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub from: u64,
    pub to: u64,
    pub percent: u32,
    /// Spares the connections that `to` opens. Dropping every packet of one direction stops TCP
    /// in both, so only this lets a node call a peer that cannot call it.
    pub calls_only: bool,
}

impl Block {
    pub fn one_way(from: &[u64], to: &[u64]) -> Vec<Self> {
        let pairs = from.iter().flat_map(|from| to.iter().map(move |to| (*from, *to)));
        let apart = pairs.filter(|(from, to)| from != to);
        apart.map(|(from, to)| Self { from, to, percent: 100, calls_only: false }).collect()
    }

    pub fn between(some: &[u64], others: &[u64]) -> Vec<Self> {
        [Self::one_way(some, others), Self::one_way(others, some)].concat()
    }

    fn rule(&self) -> String {
        let mut rule = format!("add rule inet faults input ip saddr {}", address(self.from));
        if self.calls_only {
            _ = write!(rule, " tcp dport {PEER_PORT}");
        }
        if self.percent < 100 {
            _ = write!(rule, " numgen random mod 100 < {}", self.percent);
        }
        rule + " counter name dropped drop\n"
    }
}

pub struct Lan {
    nodes: u64,
}

impl Lan {
    /// It lasts until the run ends.
    pub async fn build(nodes: u64) -> anyhow::Result<Self> {
        let mut lines = vec![
            // A bridge would otherwise take the lowest address among its ports.
            "link add name lan address 02:00:00:00:00:01 type bridge".into(),
            format!("address add {}/24 dev lan", address(CLIENTS)),
            "link set dev lan up".into(),
            "link set dev lo up".into(),
        ];
        for id in 1..=nodes {
            lines.extend([
                format!("netns add node{id}"),
                format!("link add name port{id} type veth peer name eth0 netns node{id}"),
                format!("link set dev port{id} master lan up"),
                format!("-n node{id} address add {}/24 dev eth0", address(id)),
                format!("-n node{id} link set dev eth0 up"),
            ]);
        }
        for line in lines {
            tool::run(&format!("ip {line}"), &[]).await?;
        }
        Ok(Self { nodes })
    }

    pub async fn block(&self, blocks: &[Block]) -> anyhow::Result<()> {
        const TABLE: &str = "add table inet faults
            add counter inet faults dropped
            add chain inet faults input { type filter hook input priority 0; }\n";
        let each = (1..=self.nodes).map(async |node| {
            let rules = blocks.iter().filter(|block| block.to == node).map(Block::rule);
            nft(node, &format!("{TABLE}{}", rules.collect::<String>())).await
        });
        try_join_all(each).await.map(drop)
    }

    /// Undoes [`Lan::block`], and returns how many packets were dropped.
    pub async fn heal(&self) -> anyhow::Result<u64> {
        let each = (1..=self.nodes).map(async |node| {
            let listing = nft(node, "list counter inet faults dropped").await?;
            nft(node, "delete table inet faults").await?;
            let count = listing.split_whitespace().skip_while(|word| *word != "packets").nth(1);
            anyhow::Ok(count.context("nft listed no counter")?.parse::<u64>()?)
        });
        Ok(try_join_all(each).await?.into_iter().sum())
    }
}

async fn nft(node: u64, script: &str) -> anyhow::Result<String> {
    tool::run(&format!("{} nft", on_host(node)), &[script.as_ref()]).await
}
