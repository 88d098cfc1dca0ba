//! What an operator has chosen for this port.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use quorlock_proto::limits::MAX_REQUEST_BYTES;

use super::jaas::Passwords;
use crate::{Config, Error};

/// Java's client restores its watches in frames of over half the least.
const FRAME_BYTES: RangeInclusive<u64> = 256 << 10..=MAX_REQUEST_BYTES as u64;

pub(crate) struct Settings {
    pub(super) data_dir: PathBuf,
    pub(super) timeouts: RangeInclusive<Duration>,
    pub(super) frame_bytes: usize,
    /// None without SASL.
    pub(super) passwords: Option<Passwords>,
}

impl Settings {
    pub fn of(config: &Config) -> Result<Self, Error> {
        let (timeouts, widest) =
            (config.zookeeper_timeouts.clone(), Config::DEFAULT_ZOOKEEPER_SESSION_TIMEOUTS);
        if timeouts.is_empty()
            || !widest.contains(timeouts.start())
            || !widest.contains(timeouts.end())
        {
            return Err(Error::Config(format!(
                "choose --zookeeper-min-session-timeout and --zookeeper-max-session-timeout in that order, within {widest:?}"
            )));
        }
        if !FRAME_BYTES.contains(&config.zookeeper_frame_bytes) {
            return Err(Error::Config("choose a --zookeeper-max-frame from 256KiB to 2MiB".into()));
        }
        let passwords = config.zookeeper_jaas.as_deref().map(Passwords::read).transpose()?;
        let (data_dir, frame_bytes) =
            (config.data_dir.clone(), config.zookeeper_frame_bytes as usize);
        Ok(Self { data_dir, timeouts, frame_bytes, passwords })
    }
}
