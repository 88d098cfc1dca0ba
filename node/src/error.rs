//! Faults that keep a node from starting, or stop it.

use std::io;
use std::path::{Path, PathBuf};

/// Why a node did not start, or stopped by itself.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    /// The configuration contradicts itself.
    #[error("{0}")]
    Config(String),

    /// An address could not be listened on.
    #[error("cannot listen on {address}: {cause}; free that port or choose another address")]
    #[non_exhaustive]
    Listen { address: String, cause: String },

    /// Another node is running on the data folder.
    #[error("the data folder {} is in use; stop the node that has it or choose another", .0.display())]
    FolderInUse(PathBuf),

    /// The data folder is of another node, another cluster or another program.
    #[error("the data folder {} {problem}", folder.display())]
    #[non_exhaustive]
    WrongFolder { folder: PathBuf, problem: String },

    /// A stored file is missing or fails its checks. Starting without it could lose writes.
    #[error(
        "{} is damaged: {problem}. This node has stopped, and has rolled nothing back. \
         The other members hold the data; replace this one with `quorlock member remove` and `add`, \
         or with --peers just start it on an empty folder",
        file.display()
    )]
    #[non_exhaustive]
    Damaged { file: PathBuf, problem: String },

    /// A file was written by a later version.
    #[error(
        "{} has format {found}, from a later quorlock; install quorlock {release} or later",
        file.display()
    )]
    #[non_exhaustive]
    NewerFormat { file: PathBuf, found: u32, release: String },

    /// A majority of the members had another state than this one, after the same log entries.
    #[error(
        "the state in {} differed from that of the other members at log entry {index}, so this \
         node has stopped. They hold the data; replace this one with `quorlock member remove` and \
         `add`, or with --peers just start it on an empty folder. Keep this one for a bug report",
        folder.display()
    )]
    #[non_exhaustive]
    Diverged { folder: PathBuf, index: u64 },

    /// The members had different states after the same log entries, and none had a majority.
    #[error(
        "the members' states differed at log entry {index}, and too few took part to tell which \
         is right, so this node has stopped. Start all members, and the one that differs will \
         stop. If all stop again, choose a folder to keep: see \"When a member differs\" in the manual"
    )]
    #[non_exhaustive]
    Disputed { index: u64 },

    /// The disk failed a read or a write.
    #[error("cannot use {}: {cause}; check its disk and permissions, then start again", file.display())]
    #[non_exhaustive]
    Storage { file: PathBuf, cause: String },

    /// The node is no longer a member.
    #[error(
        "node {0} was removed from its cluster; to use this host again, join on an empty folder under a new id"
    )]
    Removed(u64),

    /// A backup cannot be read, or cannot be restored as asked.
    #[error("{0}")]
    Backup(String),

    /// Replication stopped on a fault.
    #[error("replication stopped: {0}")]
    Raft(String),

    /// The system would not give the node its threads.
    #[error("cannot start the node's threads: {0}; raise the limits on threads and open files")]
    Threads(String),
}

impl Error {
    pub(crate) fn damaged(file: &Path, problem: impl ToString) -> Self {
        Self::Damaged { file: file.into(), problem: problem.to_string() }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        io::Error::other(error)
    }
}

/// Names the file in a storage error.
pub(crate) trait At<T> {
    fn at(self, file: &Path) -> Result<T, Error>;
}

impl<T, E: std::error::Error> At<T> for Result<T, E> {
    fn at(self, file: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Storage { file: file.into(), cause: cause.to_string() })
    }
}
