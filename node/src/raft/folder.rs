//! The data folder: who may have it, and whose it is.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use parking_lot::Mutex;
use quorlock_core::FIRST_VERSION;
use serde::{Deserialize, Serialize};

use super::files;
use crate::error::At;
use crate::{Config, Error, Members, host};

const IDENTITY: &str = "identity";
const LOCK: &str = "lock";

/// Eight digits can still be typed. The leader refuses the one in millions that has been used.
const LOWEST_RANDOM_ID: u64 = 10_000_000;

/// What a first start that was cut short can leave, and what a fresh file system has.
const ALLOWED_IN_NEW_FOLDER: [&str; 5] =
    [LOCK, "identity.new", "log-extent", "log-extent.new", "lost+found"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Identity {
    pub node: u64,
    /// Random, so an emptied folder is told from the one that was there before.
    pub folder: u128,
    /// None unless it was given an initial cluster.
    pub founders: Option<Members>,
    /// Unset until it knows its cluster.
    pub joined: Option<JoinedCluster>,
}

impl Identity {
    pub fn cluster(&self) -> Option<u128> {
        self.joined.as_ref().map(|joined| joined.cluster)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct JoinedCluster {
    pub cluster: u128,
    /// The folder of each founder, if this node has a part in making the first entry.
    pub folders: BTreeMap<u64, u128>,
}

#[derive(Debug)]
pub(super) struct Folder {
    path: PathBuf,
    lock: File,
    as_opened: Identity,
    joined: OnceLock<JoinedCluster>,
    /// That of the identity file, and held while that is written. None once the folder is unlocked.
    format: Mutex<Option<u32>>,
}

impl Folder {
    /// Locks the folder and checks that it is this node's. A new one is first given to `prepare`.
    pub fn open(
        config: &Config,
        peer_address: SocketAddr,
        prepare: impl FnOnce(&Path) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let Some(id) = config.given_id() else { return Self::open_among_peers(config, prepare) };
        if let Some(members) = config.initial_cluster.as_ref().filter(|m| !m.0.contains_key(&id)) {
            return Err(Error::Config(format!(
                "node {id} is not in the initial cluster {members}; add it, or correct its id"
            )));
        }
        let mut folder = Self::open_or_create(&config.data_dir, |path| {
            let alone = || Members([(id, peer_address.to_string())].into());
            let founders = config.initial_cluster.clone().unwrap_or_else(alone);
            let founders = config.join.is_none().then_some(founders);
            prepare(path)?;
            Ok(Identity { node: id, folder: host::random(), founders, joined: None })
        })?;
        folder.check_owner(id, config)?;
        Ok(folder)
    }

    /// Any folder will do, since it says who the node is.
    fn open_among_peers(
        config: &Config,
        prepare: impl FnOnce(&Path) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let mut folder = Self::open_or_create(&config.data_dir, |path| {
            prepare(path)?;
            let node = LOWEST_RANDOM_ID + host::random::<u64>() % (9 * LOWEST_RANDOM_ID);
            Ok(Identity { node, folder: host::random(), founders: None, joined: None })
        })?;
        if folder.as_opened.joined.is_none() && folder.as_opened.founders.take().is_some() {
            folder.rewrite(FIRST_VERSION, None)?;
        }
        Ok(folder)
    }

    /// Locks the folder. If it is new, `create` fills it and says whose it is.
    pub fn open_or_create(
        path: &Path,
        create: impl FnOnce(&Path) -> Result<Identity, Error>,
    ) -> Result<Self, Error> {
        let path = std::path::absolute(path).at(path)?;
        create_durably(&path)?;
        let file = path.join(IDENTITY);
        if !Self::exists(&path)? {
            check_unused(&path)?;
        }
        let lock = File::create(path.join(LOCK)).at(&path)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(Error::FolderInUse(path)),
            locked => locked.at(&path)?,
        }
        let (identity, format) = match files::read(&file)? {
            Some(bytes) => files::unseal_with_format(&bytes, &file)?,
            None => {
                let new = create(&path)?;
                files::replace(&file, &files::seal(&new))?;
                (new, FIRST_VERSION)
            }
        };
        let joined = identity.joined.clone().map_or_else(OnceLock::new, OnceLock::from);
        Ok(Self { path, lock, as_opened: identity, joined, format: Mutex::new(Some(format)) })
    }

    pub fn exists(path: &Path) -> Result<bool, Error> {
        path.join(IDENTITY).try_exists().at(path)
    }

    fn check_owner(&mut self, id: u64, config: &Config) -> Result<(), Error> {
        let Identity { node, founders, joined, .. } = &self.as_opened;
        let problem = match (&config.initial_cluster, founders) {
            _ if *node != id => {
                format!("belongs to node {node}, not {id}; correct the id or the folder")
            }
            (Some(given), Some(founders)) if given == founders => return Ok(()),
            // Until the cluster has formed, a mistake can be corrected.
            (given, _) if joined.is_none() && (given.is_some() || config.join.is_some()) => {
                self.as_opened.founders = given.clone();
                return self.rewrite(FIRST_VERSION, None);
            }
            (Some(given), Some(founders)) => format!(
                "belongs to another cluster, founded as {founders} and not as {given}; \
                 correct the list or the folder"
            ),
            (Some(_), None) => {
                "is of a node that founded no cluster; give --join in place of --initial-cluster"
                    .into()
            }
            (None, _) if config.join.is_some() => return Ok(()),
            (None, Some(founders)) if founders.0.len() > 1 => format!(
                "belongs to a cluster founded as {founders}; give that as the initial cluster \
                 at every start, so that a lost folder is noticed"
            ),
            (None, None) if joined.is_none() => {
                "has not joined its cluster yet; give --join".into()
            }
            (None, _) => return Ok(()),
        };
        Err(self.wrong(problem))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn node(&self) -> u64 {
        self.as_opened.node
    }

    pub fn id(&self) -> u128 {
        self.as_opened.folder
    }

    pub fn identity(&self) -> Identity {
        Identity { joined: self.joined_cluster().cloned(), ..self.as_opened.clone() }
    }

    pub fn joined_cluster(&self) -> Option<&JoinedCluster> {
        self.joined.get()
    }

    /// Records, durably and for good, which cluster this folder is in.
    pub fn record_cluster(&self, joined: JoinedCluster) -> Result<(), Error> {
        self.rewrite(FIRST_VERSION, Some(joined))
    }

    /// From now on, a build that does not support the cluster version `version` refuses this folder.
    pub fn mark(&self, version: u32) -> Result<(), Error> {
        if self.is_marked(version) { Ok(()) } else { self.rewrite(version, None) }
    }

    pub fn is_marked(&self, version: u32) -> bool {
        *self.format.lock() >= Some(version)
    }

    fn rewrite(&self, least_format: u32, newly_joined: Option<JoinedCluster>) -> Result<(), Error> {
        let mut held = self.format.lock();
        let format = held.ok_or_else(|| Error::Raft("the node has stopped".into()))?;
        let format = format.max(least_format);
        let joined = newly_joined.or_else(|| self.joined_cluster().cloned());
        let identity = Identity { joined, ..self.as_opened.clone() };
        files::replace(&self.path.join(IDENTITY), &files::seal_as(format, &identity))?;
        *held = Some(format);
        if let Some(joined) = identity.joined {
            self.joined.get_or_init(|| joined);
        }
        Ok(())
    }

    pub fn wrong(&self, problem: String) -> Error {
        Error::WrongFolder { folder: self.path.clone(), problem }
    }

    /// A connection that is still closing may keep this value alive, so dropping is not enough.
    pub fn unlock(&self) {
        *self.format.lock() = None;
        _ = self.lock.unlock();
    }
}

fn create_durably(path: &Path) -> Result<(), Error> {
    let missing: Vec<_> = path.ancestors().take_while(|each| !each.exists()).collect();
    // The log holds sessions' secrets.
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path).at(path)?;
    missing.into_iter().try_for_each(files::sync_name)
}

fn check_unused(path: &Path) -> Result<(), Error> {
    if path.join("log").exists() && path.join("log-extent").exists() {
        return Err(Error::damaged(&path.join(IDENTITY), "it is missing"));
    }
    for entry in fs::read_dir(path).at(path)? {
        let name = entry.at(path)?.file_name();
        if !ALLOWED_IN_NEW_FOLDER.iter().any(|allowed| name == *allowed) {
            let problem = format!("holds {name:?} but no quorlock data; choose an empty folder");
            return Err(Error::WrongFolder { folder: path.into(), problem });
        }
    }
    Ok(())
}
