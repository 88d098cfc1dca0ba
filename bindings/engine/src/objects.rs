//! The clients and guards that the host language knows by their numbers.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use quorlock_client::{Client, Error, Loss, Owner};

use crate::Value;
use crate::calls::Made;
use crate::failure::Failure;
use crate::guards::Held;

#[derive(Default)]
pub(crate) struct Objects {
    clients: HashMap<u64, Client>,
    guards: HashMap<u64, Arc<Held>>,
    /// By the client, and a number that the language chose. One lives while it holds or waits.
    owners: HashMap<(u64, u64), Weak<Owner>>,
}

impl Objects {
    pub fn keep(&mut self, id: u64, made: Made) -> Value {
        match made {
            Made::Value(value) => value,
            Made::Client(client) => {
                self.clients.insert(id, client);
                Value::Null
            }
            Made::Guard(held, value) => {
                // Its client may have been closed since the grant.
                if self.clients.contains_key(&held.client) {
                    self.guards.insert(id, held.into());
                }
                value
            }
        }
    }

    pub fn client(&self, id: u64) -> Result<Client, Failure> {
        Ok(self.clients.get(&id).cloned().ok_or(Error::Closed)?)
    }

    pub fn clients(&self) -> Vec<Client> {
        self.clients.values().cloned().collect()
    }

    pub fn remove_client(&mut self, id: u64) {
        self.clients.remove(&id);
        self.guards.retain(|_, held| held.client != id);
    }

    /// The language knows of a release by itself, so a guard that is missing went with its client.
    pub fn guard(&self, id: u64) -> Result<Arc<Held>, Failure> {
        self.guards.get(&id).cloned().ok_or_else(|| Failure::lost(Loss::Closed, None))
    }

    pub fn remove_guard(&mut self, id: u64) -> Result<Arc<Held>, Failure> {
        self.guards.remove(&id).ok_or_else(|| Failure::lost(Loss::Closed, None))
    }

    pub fn owner(&mut self, client: u64, number: u64) -> Result<Arc<Owner>, Failure> {
        if let Some(known) = self.owners.get(&(client, number)).and_then(Weak::upgrade) {
            return Ok(known);
        }
        if self.owners.len() == self.owners.capacity() {
            self.owners.retain(|_, owner| owner.strong_count() > 0);
            self.owners.reserve(self.owners.len());
        }
        let owner = Arc::new(self.client(client)?.owner());
        self.owners.insert((client, number), Arc::downgrade(&owner));
        Ok(owner)
    }
}
