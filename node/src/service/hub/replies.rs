//! Answering each connection's requests, in the order in which it sent them.

use quorlock_core::{ConnectionId, Outcome, Reader, State};
use quorlock_proto::SessionId;

use super::{Hub, Pending};
use crate::service::reads::Reading;
use crate::service::{Answer, Notice, Read};

impl Hub {
    /// None if the connection has been closed.
    pub fn expect(&mut self, id: ConnectionId, pending: Vec<Pending>, state: &State) -> Option<()> {
        let client = self.clients.get(id)?;
        for each in pending {
            match each {
                Pending::Renewal(_) => client.renewals.push_back(each),
                _ => client.requests.push_back(each),
            }
        }
        self.run_local_reads(id, state);
        Some(())
    }

    pub(super) fn confirm_renewal(&mut self, session: SessionId, ticket: u64, state: &State) {
        let Some((id, client)) = self.clients.of(session) else { return };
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
        let (asked, has_more) = (client.requests.pop_front(), !client.requests.is_empty());
        if let Some(Pending::Logged(Some(read), _)) = asked {
            self.answer_read((id, session), Some(number), read, state);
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
            && let Some(Pending::LocalRead(read)) =
                client.requests.pop_front_if(|next| matches!(next, Pending::LocalRead(_)))
        {
            self.answer_read((id, session), None, read, state);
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
        let answer = Answer::Found(reading.run(read));
        // A client knows its triggers already, but learns of a numbered watch from this answer.
        let (before, after): (Vec<_>, Vec<_>) =
            reading.missed.into_iter().partition(|event| event.watch.is_none());
        before.into_iter().for_each(|event| self.send(connection, Notice::Event(event)));
        self.send(connection, Notice::Reply { number, answer, zxid: state.zxid() });
        after.into_iter().for_each(|event| self.send(connection, Notice::Event(event)));
    }
}
