//! Every kind of lock behind one face, so that a scenario can run on them all.

use std::ops::Deref;
use std::time::Duration;

use quorlock_client::{Client, Error, Guard, Lock};
use tokio::task::JoinHandle;

pub type Held = Box<dyn Deref<Target = Guard> + Send>;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Mutex,
    WriterBehindReader,
    ReaderBehindWriter,
    Semaphore,
    Multi,
    Reentrant,
    Election,
    MinimumHold,
    MaximumHold,
}

impl Kind {
    pub const ALL: [Self; 9] = [
        Self::Mutex,
        Self::WriterBehindReader,
        Self::ReaderBehindWriter,
        Self::Semaphore,
        Self::Multi,
        Self::Reentrant,
        Self::Election,
        Self::MinimumHold,
        Self::MaximumHold,
    ];

    /// The queue entries of one acquisition of each kind.
    pub const ENTRIES: usize = Self::ALL.len() + 1;

    /// A `first` acquisition blocks every later one of its kind.
    pub async fn take(self, client: Client, first: bool) -> Result<Held, Error> {
        let name = format!("kinds/{self:?}");
        let lock = match (self, first) {
            (Self::Election, _) => {
                return Ok(Box::new(client.election(name).campaign("me").await?));
            }
            (Self::Reentrant, _) => {
                let owner = client.owner();
                let _outer = owner.lock(&name).await?;
                return Ok(Box::new(owner.lock(&name).await?));
            }
            (Self::WriterBehindReader, true) | (Self::ReaderBehindWriter, false) => {
                Lock::shared(name)
            }
            (Self::Semaphore, _) => Lock::permits(name, 2, 3),
            (Self::Multi, _) => Lock::all([format!("{name}/x"), format!("{name}/y")]),
            (Self::MinimumHold, _) => Lock::exclusive(name).at_least(Duration::from_millis(100)),
            (Self::MaximumHold, _) => Lock::exclusive(name).at_most(Duration::from_secs(3600)),
            _ => Lock::exclusive(name),
        };
        Ok(Box::new(Box::new(client.acquire(lock).await?)))
    }

    pub async fn hold_all(client: &Client) -> Vec<Held> {
        let taking = Self::ALL.map(|kind| kind.take(client.clone(), true));
        super::soon(futures_util::future::try_join_all(taking)).await.unwrap()
    }

    pub fn wait_for_all(client: &Client) -> [JoinHandle<Result<Held, Error>>; 9] {
        Self::ALL.map(|kind| tokio::spawn(kind.take(client.clone(), false)))
    }
}
