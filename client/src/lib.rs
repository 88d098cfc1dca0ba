//! Fair, fenced distributed locks from a quorlock cluster.
//!
//! ```no_run
//! # async fn settle(_: quorlock_client::Token) -> std::io::Result<()> { Ok(()) }
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! use quorlock_client::Client;
//!
//! let client = Client::connect("10.0.0.1:7181,10.0.0.2:7181,10.0.0.3:7181").await?;
//! let guard = client.lock("orders/42").await?;
//! guard.while_held(settle(guard.token())).await??;
//! guard.release().await?;
//! # Ok(())
//! # }
//! ```
//!
//! A [`Client`] keeps its session alive, finds the leader, reconnects and sends requests again by
//! itself. A [`Guard`] turns invalid before the lock can go to anyone else. But a process can be
//! paused between a check and a write, so only a resource that checks the [`Token`] is safe from it.
//!
//! - [`Lock`] describes every kind of acquisition: exclusive, shared, permits, or several names.
//! - [`Owner`] re-enters locks, and [`Election`] chooses a leader.
//! - [`Client::get`], [`Transaction`] and [`Watch`] work on the tree of znodes.
//! - [`Client::who`] and [`Client::evict`] show and free a stuck lock.
//! - [`escape`] makes a level of a name from any text.
//! - [`Options`] has TLS and credentials, and [`Settings`] takes them from `QUORLOCK_*` variables.
//! - [`Admin`] runs the cluster.
//! - [`blocking`] is for programs without async.
//!
//! Acquires, releases and calls on znodes have [`tracing`] spans, and a lost lock is logged as a warning.
//! The one feature, `tls`, is on by default.

mod admin;
pub mod blocking;
mod client;
mod clock;
mod dial;
mod driver;
mod error;
mod lock_listing;
mod locks;
mod options;
mod search;
mod session;
mod settings;
mod status;
#[cfg(feature = "tls")]
mod tls;
mod znodes;

pub use admin::{Access, Admin, Founded, NewSecret, Restoring, User};
pub use client::Client;
pub use dial::DEFAULT_ENDPOINTS;
pub use error::{Error, Loss, Revocation};
pub use lock_listing::{
    Contender, Deadlock, Incident, IncidentKind, Mode, Party, Phase, Queue, SessionSummary, Survey,
    Wait,
};
pub use locks::{
    Election, Guard, Holder, Leadership, Lock, LossSignal, Observer, Owner, ReentrantGuard,
};
pub use options::Options;
pub use quorlock_proto::{Code, Path, Refusal, SessionId, Token, Zxid, escape, limits, readable};
pub use settings::Settings;
pub use status::{Counters, Member, NodeStatus, Readiness, status, status_with};
#[cfg(feature = "tls")]
pub use tls::Tls;
pub use znodes::{
    Applied, Change, ChangeKind, Create, Event, Page, Scope, Stat, Transaction, Watch, Znode,
};
