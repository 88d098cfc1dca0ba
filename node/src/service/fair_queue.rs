//! Requests that wait for room in an entry. Sessions take turns by weight, so one that asks for
//! little passes a flood. To the log, that is no more than a delay in the network.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use quorlock_core::Command;
use quorlock_proto::SessionId;

use crate::codec;

/// None for the members' own commands.
type Sender = Option<SessionId>;

#[derive(Default)]
pub(super) struct FairQueue {
    /// Each command with its weight. None of these is empty.
    waiting: BTreeMap<Sender, VecDeque<(Command, u64)>>,
    /// By the weight that each will have had after its next command.
    turns: BTreeSet<(u64, Sender)>,
    /// That of the latest turn.
    now: u64,
    bytes: usize,
}

impl FairQueue {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// It drops the sender's earlier commands that are void, or one that keeps reconnecting could
    /// pile them up without end.
    pub fn push(&mut self, command: Command, weight: usize, is_void: impl Fn(&Command) -> bool) {
        let sender = match command {
            Command::Request { session, .. } | Command::Skip { session, .. } => Some(session),
            _ => None,
        };
        let theirs = self.waiting.entry(sender).or_insert_with(|| {
            self.turns.insert((self.now + weight as u64, sender));
            VecDeque::new()
        });
        while let Some((void, _)) = theirs.pop_front_if(|(first, _)| is_void(first)) {
            self.bytes -= codec::encoded_size(&void);
        }
        self.bytes += codec::encoded_size(&command);
        theirs.push_back((command, weight as u64));
    }

    pub fn pop(&mut self) -> Option<Command> {
        let sender;
        (self.now, sender) = self.turns.pop_first()?;
        let theirs = self.waiting.get_mut(&sender)?;
        let (command, _) = theirs.pop_front()?;
        match theirs.front() {
            Some((_, weight)) => _ = self.turns.insert((self.now + weight, sender)),
            None => _ = self.waiting.remove(&sender),
        }
        self.bytes -= codec::encoded_size(&command);
        Some(command)
    }
}
