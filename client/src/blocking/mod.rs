//! A client for programs without async.
//!
//! ```no_run
//! use quorlock_client::blocking::Client;
//!
//! let client = Client::connect("10.0.0.1:7181,10.0.0.2:7181,10.0.0.3:7181")?;
//! let guard = client.lock("orders/42")?;
//! println!("writing with token {}", guard.token());
//! guard.release()?;
//! # Ok::<(), quorlock_client::Error>(())
//! ```
//!
//! A thread of its own keeps the session alive, however long the caller works. Dropping the last
//! handle or guard closes the session, and waits for that.
//!
//! Each method does what its namesake in the crate's root does. Calling one that blocks from async
//! code panics, as tokio's `block_on` does.

mod admin;
mod locks;
mod runtime;
mod znodes;

use std::time::Duration;

pub use self::admin::Admin;
pub use self::locks::{Election, Guard, Leadership, Observer, Owner, ReentrantGuard};
use self::runtime::Runtime;
pub use self::znodes::Watch;
use crate::{Error, Options, SessionId, Settings};

/// The blocking form of [`crate::Client`].
#[derive(Clone, Debug)]
pub struct Client {
    inner: crate::Client,
    runtime: Runtime,
}

impl Client {
    /// See [`crate::Client::connect`].
    pub fn connect(endpoints: impl AsRef<str>) -> Result<Self, Error> {
        Self::connect_with(endpoints, Options::new())
    }

    /// See [`crate::Client::connect_from_env`].
    pub fn connect_from_env() -> Result<Self, Error> {
        let settings = Settings::default().or_env()?;
        Self::connect_with(settings.endpoints(), settings.options()?)
    }

    /// See [`crate::Client::connect_with`].
    pub fn connect_with(endpoints: impl AsRef<str>, options: Options) -> Result<Self, Error> {
        let (inner, runtime) = Runtime::connect(endpoints.as_ref().into(), options)?;
        Ok(Self { inner, runtime })
    }

    /// See [`crate::Client::session_id`].
    pub fn session_id(&self) -> Option<SessionId> {
        self.inner.session_id()
    }

    /// Waits up to `limit` for [`crate::Client::session_ended`], and says whether it has.
    pub fn wait_session_ended(&self, session: SessionId, limit: Duration) -> bool {
        self.runtime.wait_up_to(limit, self.inner.session_ended(session)).is_some()
    }

    /// See [`crate::Client::close`].
    pub fn close(&self) -> Result<(), Error> {
        self.runtime.wait(self.inner.close())
    }
}
