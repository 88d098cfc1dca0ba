//! Blocking locks and elections.

use std::time::Duration;

use bytes::Bytes;

use super::{Client, Runtime};
use crate::{
    Applied, Deadlock, Error, Holder, Lock, Loss, LossSignal, Revocation, SessionSummary, Survey,
    Token, Transaction,
};

impl Client {
    /// See [`crate::Client::lock`].
    pub fn lock(&self, name: impl AsRef<str>) -> Result<Guard, Error> {
        self.acquire(Lock::exclusive(name))
    }

    /// See [`crate::Client::try_lock`].
    pub fn try_lock(&self, name: impl AsRef<str>) -> Result<Guard, Error> {
        self.acquire(Lock::exclusive(name).no_wait())
    }

    /// See [`crate::Client::lock_timeout`].
    pub fn lock_timeout(&self, name: impl AsRef<str>, wait: Duration) -> Result<Guard, Error> {
        self.acquire(Lock::exclusive(name).wait(wait))
    }

    /// See [`crate::Client::acquire`].
    pub fn acquire(&self, lock: Lock) -> Result<Guard, Error> {
        Ok(Guard {
            inner: self.runtime.wait(self.inner.acquire(lock))?,
            runtime: self.runtime.clone(),
        })
    }

    /// See [`crate::Client::holders`].
    pub fn holders(&self, name: impl AsRef<str>) -> Result<Vec<Holder>, Error> {
        self.runtime.wait(self.inner.holders(name))
    }

    /// See [`crate::Client::who`].
    pub fn who(&self, path: impl AsRef<str>) -> Result<Survey, Error> {
        self.runtime.wait(self.inner.who(path))
    }

    /// See [`crate::Client::who_page`].
    pub fn who_page(
        &self,
        path: impl AsRef<str>,
        from: Option<&str>,
        limit: usize,
    ) -> Result<Survey, Error> {
        self.runtime.wait(self.inner.who_page(path, from, limit))
    }

    /// See [`crate::Client::deadlocks`].
    pub fn deadlocks(&self, path: impl AsRef<str>) -> Result<Vec<Deadlock>, Error> {
        self.runtime.wait(self.inner.deadlocks(path))
    }

    /// See [`crate::Client::sessions`].
    pub fn sessions(&self) -> Result<Vec<SessionSummary>, Error> {
        self.runtime.wait(self.inner.sessions())
    }

    /// See [`crate::Client::evict`].
    pub fn evict(
        &self,
        name: impl AsRef<str>,
        token: Token,
        reason: impl Into<String>,
    ) -> Result<(), Error> {
        self.runtime.wait(self.inner.evict(name, token, reason))
    }

    /// See [`crate::Client::owner`].
    pub fn owner(&self) -> Owner {
        Owner { inner: self.inner.owner(), runtime: self.runtime.clone() }
    }

    /// See [`crate::Client::election`].
    pub fn election(&self, name: impl AsRef<str>) -> Election {
        Election { inner: self.inner.election(name), runtime: self.runtime.clone() }
    }
}

/// Defines the blocking form of a type that is, or dereferences to, a guard.
macro_rules! guard {
    ($name:ident, $release:ident) => {
        #[doc = concat!("The blocking form of [`crate::", stringify!($name), "`].")]
        #[derive(Debug)]
        #[must_use = "the lock is released when this is dropped"]
        pub struct $name {
            inner: crate::$name,
            runtime: Runtime,
        }

        impl $name {
            /// See [`crate::Guard::name`].
            pub fn name(&self) -> &str {
                self.inner.name()
            }

            /// See [`crate::Guard::names`].
            pub fn names(&self) -> &[String] {
                self.inner.names()
            }

            /// See [`crate::Guard::token`].
            pub fn token(&self) -> Token {
                self.inner.token()
            }

            /// See [`crate::Guard::slots`].
            pub fn slots(&self) -> &[u32] {
                self.inner.slots()
            }

            /// See [`crate::Guard::is_held`].
            pub fn is_held(&self) -> bool {
                self.inner.is_held()
            }

            /// See [`crate::Guard::check`].
            pub fn check(&self) -> Result<(), Error> {
                self.inner.check()
            }

            /// See [`crate::Guard::reserved_for`].
            pub fn reserved_for(&self) -> Duration {
                self.inner.reserved_for()
            }

            /// See [`crate::Guard::revocation`].
            pub fn revocation(&self) -> Option<Revocation> {
                self.inner.revocation()
            }

            /// See [`crate::Guard::signal`].
            pub fn signal(&self) -> LossSignal {
                self.inner.signal()
            }

            /// See [`crate::Guard::hold_left`].
            pub fn hold_left(&self) -> Option<Duration> {
                self.inner.hold_left()
            }

            /// See [`crate::Guard::extend`].
            pub fn extend(&self, length: Duration) -> Result<(), Error> {
                self.runtime.wait(self.inner.extend(length))
            }

            /// Waits up to `limit` for the lock to be lost. `None` means that it is still held.
            pub fn wait_lost(&self, limit: Duration) -> Option<Loss> {
                self.runtime.wait_up_to(limit, self.inner.lost())
            }

            /// See [`crate::Guard::commit`].
            pub fn commit(&self, transaction: Transaction) -> Result<Vec<Applied>, Error> {
                self.runtime.wait(self.inner.commit(transaction))
            }

            #[doc = concat!("See [`crate::", stringify!($name), "::", stringify!($release), "`].")]
            pub fn $release(self) -> Result<(), Error> {
                self.runtime.wait(self.inner.$release())
            }
        }
    };
}

guard!(Guard, release);
guard!(ReentrantGuard, release);
guard!(Leadership, resign);

impl Guard {
    /// See [`crate::Guard::downgrade`].
    pub fn downgrade(self) -> Result<Self, Error> {
        Ok(Self { inner: self.runtime.wait(self.inner.downgrade())?, runtime: self.runtime })
    }
}

/// The blocking form of [`crate::Owner`].
#[derive(Clone, Debug)]
pub struct Owner {
    inner: crate::Owner,
    runtime: Runtime,
}

impl Owner {
    /// See [`crate::Owner::lock`].
    pub fn lock(&self, name: impl AsRef<str>) -> Result<ReentrantGuard, Error> {
        self.acquire(Lock::exclusive(name))
    }

    /// See [`crate::Owner::acquire`].
    pub fn acquire(&self, lock: Lock) -> Result<ReentrantGuard, Error> {
        let inner = self.runtime.wait(self.inner.acquire(lock))?;
        Ok(ReentrantGuard { inner, runtime: self.runtime.clone() })
    }
}

/// The blocking form of [`crate::Election`].
#[derive(Clone, Debug)]
pub struct Election {
    inner: crate::Election,
    runtime: Runtime,
}

impl Election {
    /// See [`crate::Election::label`].
    #[must_use]
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { inner: self.inner.label(label), ..self }
    }

    /// See [`crate::Election::campaign`].
    pub fn campaign(&self, value: impl Into<Bytes>) -> Result<Leadership, Error> {
        let inner = self.runtime.wait(self.inner.campaign(value))?;
        Ok(Leadership { inner, runtime: self.runtime.clone() })
    }

    /// See [`crate::Election::leader`].
    pub fn leader(&self) -> Result<Option<Holder>, Error> {
        self.runtime.wait(self.inner.leader())
    }

    /// See [`crate::Election::observe`].
    pub fn observe(&self) -> Result<Observer, Error> {
        Ok(Observer {
            inner: self.runtime.wait(self.inner.observe())?,
            runtime: self.runtime.clone(),
        })
    }
}

/// The blocking form of [`crate::Observer`].
#[derive(Debug)]
pub struct Observer {
    inner: crate::Observer,
    runtime: Runtime,
}

impl Observer {
    /// Waits up to `limit` for a change of leader. `Ok(None)` means that none came.
    pub fn next_within(&mut self, limit: Duration) -> Result<Option<Option<Holder>>, Error> {
        let next = self.runtime.wait_up_to(limit, self.inner.next());
        next.map(|leader| leader.ok_or(Error::Closed)).transpose()
    }
}

impl Iterator for Observer {
    type Item = Option<Holder>;

    fn next(&mut self) -> Option<Option<Holder>> {
        self.runtime.wait(self.inner.next())
    }
}
