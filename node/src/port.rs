//! The kinds of port.

use std::str::FromStr;

use crate::Error;

/// One of a node's ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Port {
    /// For native clients and administration.
    Client,
    /// For the other members.
    Peer,
    /// For ZooKeeper clients.
    ZooKeeper,
    /// For the page, metrics, health checks and locks over HTTP.
    Http,
}

impl Port {
    pub(crate) const ALL: [Self; 4] = [Self::Client, Self::Peer, Self::ZooKeeper, Self::Http];

    pub(crate) fn name(self) -> &'static str {
        ["client", "peer", "zookeeper", "http"][self as usize]
    }
}

impl FromStr for Port {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let known = Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(text.trim()));
        let names = || Self::ALL.map(Self::name).join(", ");
        known.ok_or_else(|| Error::Config(format!("{text:?} is no port; choose from {}", names())))
    }
}
