//! What every kind of run is built from: nodes, the network between them, and their disks.

mod cluster;
mod disk;
pub mod isolation;
mod lan;
mod threads;
pub mod tool;
mod wait;

use std::path::PathBuf;

pub use self::cluster::{Cluster, connect};
pub use self::disk::Disk;
pub use self::lan::{Block, CLIENT_PORT, CLIENTS, Lan, PEER_PORT, address};
pub use self::threads::Threads;
pub use self::wait::{soon, until};

pub struct Site {
    pub program: PathBuf,
    /// For logs, data folders and disk images.
    pub folder: PathBuf,
}
