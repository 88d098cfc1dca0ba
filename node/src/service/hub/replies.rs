//! Answering each connection's requests, in the order in which it sent them.

use std::sync::Arc;

use quorlock_core::{ConnectionId, Outcome, Reader, State};
use quorlock_proto::SessionId;
use tokio::sync::{Notify, watch};

use super::{Hub, Pending};
use crate::host::blocking;
use crate::service::reads::Reading;
use crate::service::watches::Watches;
use crate::service::{Answer, Notice, Read};

/// A longer read runs later, on a copy of the state and on its connection's share of the time.
const SHORT_READ: usize = 256;

/// A longer one would hold the thread for several milliseconds, and runs on another.
const LONG_READ: usize = 32_768;

impl Hub {
    /// None if the connection has been closed.
    pub fn expect(&mut self, id: ConnectionId, pending: Vec<Pending>, state: &State) -> Option<()> {
        let client = self.clients.get(id)?;
        let (round, waiting) = &mut self.next_round;
        for mut each in pending {
            if let Pending::Unlogged(read) = &mut each {
                read.round = *round;
                if std::mem::replace(&mut client.awaited_round, *round) != *round {
                    waiting.push(id);
                    self.round_due.notify_one();
                }
            }
            match each {
                Pending::Renewal(_) => client.renewals.push_back(each),
                _ => client.requests.push_back(each),
            }
        }
        self.run_or_hold_reads(id, state);
        Some(())
    }

    fn run_or_hold_reads(&mut self, id: ConnectionId, state: &State) {
        match &mut self.held_reads {
            Some(held) => _ = held.insert(id),
            None => self.run_local_reads(id, state),
        }
    }

    pub fn round_due(&self) -> Arc<Notify> {
        self.round_due.clone()
    }

    /// With the connections that have reads in it. None if none has.
    pub fn begin_round(&mut self) -> Option<(u64, Vec<ConnectionId>)> {
        let following = (self.next_round.0 + 1, Vec::new());
        (!self.next_round.1.is_empty()).then(|| std::mem::replace(&mut self.next_round, following))
    }

    pub fn finish_round(&mut self, round: u64, id: ConnectionId, state: &State) {
        if let Some(client) = self.clients.get(id) {
            client.finished_round = round;
            self.run_or_hold_reads(id, state);
        }
    }

    /// They need no round: the write was sent after they had arrived, so its place in the log is later
    /// than that of anything that was committed or granted by then.
    pub(super) fn run_reads_before_write(&mut self, session: SessionId, state: &State) {
        let Some((id, client)) = self.clients.of(session) else { return };
        for next in &mut client.requests {
            let Pending::Unlogged(read) = next else { break };
            read.round = 0;
        }
        self.run_local_reads(id, state);
    }

    /// The state has changes of which connections have not been told, and others get to run now.
    /// A read must not show such a change, and a watch that is set now must not hear of it.
    pub fn fall_behind(&mut self) {
        self.held_reads.get_or_insert_default();
    }

    pub fn catch_up(&mut self, state: &State) {
        for id in self.held_reads.take().into_iter().flatten() {
            self.run_local_reads(id, state);
        }
    }

    /// For a connection whose renewals need no order among its notices.
    pub fn confirmations(&mut self, id: ConnectionId) -> watch::Receiver<u64> {
        let (sender, receiver) = watch::channel(0);
        if let Some(client) = self.clients.get(id) {
            client.confirmations = Some(sender);
        }
        receiver
    }

    pub(super) fn confirm_renewal(&mut self, session: SessionId, ticket: u64, state: &State) {
        let Some((id, client)) = self.clients.of(session) else { return };
        if let Some(confirmations) = &client.confirmations {
            return confirmations.send_modify(|latest| *latest = ticket.max(*latest));
        }
        client.renewals.pop_front();
        self.send(id, Notice::Alive { ticket, cursor: state.cursor() });
    }

    pub(super) fn reply(
        &mut self,
        session: SessionId,
        number: u64,
        outcome: Outcome,
        state: &State,
    ) {
        let Some((id, client)) = self.clients.of(session) else { return };
        let is_answered = |next: &mut _| match next {
            Pending::Logged(awaited, ..) => *awaited == number,
            _ => false,
        };
        // A write that this node has sent twice is answered twice.
        let Some(asked) = client.requests.pop_front_if(is_answered) else { return };
        let has_more = !client.requests.is_empty();
        if let Pending::Logged(_, Some(read), _) = asked {
            self.answer_read((id, session), Some(number), *read, state);
        } else {
            let (number, answer) = (Some(number), Answer::Outcome(outcome));
            self.send(id, Notice::Reply { number, answer, zxid: state.zxid() });
        }
        if has_more {
            self.run_local_reads(id, state);
        }
    }

    /// Those that no write is ahead of.
    fn run_local_reads(&mut self, id: ConnectionId, state: &State) {
        while let Some(client) = self.clients.get(id)
            && let Some(session) = client.session()
        {
            let may_run = |next: &mut _| match next {
                Pending::LocalRead(_) => true,
                Pending::Unlogged(read) => read.round <= client.finished_round,
                _ => false,
            };
            let (number, read) = match client.requests.pop_front_if(may_run) {
                Some(Pending::LocalRead(read)) => (None, read),
                Some(Pending::Unlogged(it)) => (Some(it.number), it.read),
                _ => return,
            };
            self.answer_read((id, session), number, read, state);
        }
    }

    fn answer_read(
        &mut self,
        (connection, session): (ConnectionId, SessionId),
        number: Option<u64>,
        read: Read,
        state: &State,
    ) {
        let (reader, cursor, watches) =
            (Reader::new(state, session), state.cursor(), &mut self.watches);
        let mut reading = Reading { connection, reader, cursor, watches, missed: Vec::new() };
        let length = read.length(reader);
        let answer = Answer::Found(match length {
            ..=SHORT_READ => reading.run(read),
            _ => match reading.set_watch_of(read) {
                Ok(read) => {
                    return self.answer_later((connection, session), number, (read, length), state);
                }
                Err(refusal) => Err(refusal),
            },
        });
        // A client knows its triggers already, but learns of a numbered watch from this answer.
        let (before, after): (Vec<_>, Vec<_>) =
            reading.missed.into_iter().partition(|event| event.watch.is_none());
        before.into_iter().for_each(|event| self.send(connection, Notice::Event(event)));
        self.send(connection, Notice::Reply { number, answer, zxid: state.zxid() });
        after.into_iter().for_each(|event| self.send(connection, Notice::Event(event)));
    }

    fn answer_later(
        &mut self,
        (connection, session): (ConnectionId, SessionId),
        number: Option<u64>,
        (read, length): (Read, usize),
        state: &State,
    ) {
        let (state, turns) = (state.clone(), self.very_long_reads.clone());
        let reply = move || {
            let (reader, watches) = (Reader::new(&state, session), &mut Watches::new(0));
            let mut reading =
                Reading { connection, reader, cursor: 0, watches, missed: Vec::new() };
            Notice::Reply { number, answer: Answer::Found(reading.run(read)), zxid: state.zxid() }
        };
        let notice = async move {
            if length <= LONG_READ {
                return reply();
            }
            let turn = turns.acquire_owned().await;
            // The next begins only when this connection has had the time to take its reply.
            blocking(move || (reply(), turn)).await.0
        };
        if self.clients.get(connection).is_some_and(|to| !to.outbox.send_later(notice)) {
            self.disconnect(connection, None);
        }
    }
}
