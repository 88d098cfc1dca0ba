//! What members say to each other, and how that maps to openraft's types.

use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, TransferLeaderRequest,
    VoteRequest, VoteResponse,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tonic::Status;

use super::wire::Frame;
use crate::codec;
use crate::raft::Types;
use crate::raft::records::{Entry, LogId, RaftVote, Vote};

/// The version of this protocol. It leads every message.
const VERSION: u8 = 1;

pub(super) fn pack(message: &impl Serialize) -> Vec<u8> {
    codec::encode(&(VERSION, message))
}

pub(super) fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Status> {
    match bytes.split_first() {
        Some((&VERSION, body)) => codec::decode(body)
            .map_err(|cause| Status::invalid_argument(format!("malformed peer message: {cause}"))),
        _ => Err(Status::invalid_argument(format!(
            "this node speaks peer protocol {VERSION}; run compatible versions on all members"
        ))),
    }
}

impl Frame {
    pub(super) fn of(message: &impl Serialize) -> Self {
        Self { body: pack(message).into(), ..Self::default() }
    }

    pub(super) fn read<T: DeserializeOwned>(&self) -> Result<T, Status> {
        unpack(&self.body)
    }
}

/// Whom a call is for. A reused address or an emptied folder must not stand in for a member.
#[derive(Serialize, Deserialize)]
pub(super) struct Addressee {
    pub cluster: u128,
    pub node: u64,
    pub folder: u128,
}

impl Addressee {
    pub const HEADER: &str = "quorlock-to-bin";
}

#[derive(Serialize, Deserialize)]
pub(super) enum ElectionMessage {
    Vote(Campaign),
    PreVote(Campaign),
    /// Answered with nothing: an ordinary election follows if it fails.
    Transfer {
        from: Vote,
        to: u64,
        last: Option<LogId>,
    },
}

impl From<TransferLeaderRequest<Types>> for ElectionMessage {
    fn from(request: TransferLeaderRequest<Types>) -> Self {
        Self::Transfer {
            from: (*request.from_leader()).into(),
            to: *request.to_node_id(),
            last: request.last_log_id().copied().map(Into::into),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Campaign {
    vote: Vote,
    last: Option<LogId>,
    /// The leader of the term before has asked it to take over.
    by_transfer: bool,
}

impl Campaign {
    /// The request for a voter whose own vote is `mine`.
    ///
    /// openraft lifts a leader's lease only for a request that names that leader, which this message
    /// does not. But a transfer's target campaigns in the very next term, and a term has one leader.
    pub fn into_request(self, mine: RaftVote) -> VoteRequest<Types> {
        let mut request = VoteRequest::<Types>::new(self.vote.into(), self.last.map(Into::into));
        let is_next_term = mine.leader_id.term.checked_add(1) == Some(request.vote.leader_id.term);
        if self.by_transfer && mine.committed && is_next_term {
            request.leadership_transfer_from = Some(mine);
        }
        request
    }

    pub fn into_pre_vote(self) -> VoteRequest<Types> {
        VoteRequest::new(self.vote.into(), self.last.map(Into::into))
    }
}

impl From<VoteRequest<Types>> for Campaign {
    fn from(request: VoteRequest<Types>) -> Self {
        let last = request.last_log_id.map(Into::into);
        let by_transfer = request.leadership_transfer_from.is_some();
        Self { vote: request.vote.into(), last, by_transfer }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct VoteReply {
    vote: Vote,
    last: Option<LogId>,
    granted: bool,
}

impl From<VoteResponse<Types>> for VoteReply {
    fn from(response: VoteResponse<Types>) -> Self {
        let last = response.last_log_id.map(Into::into);
        Self { vote: response.vote.into(), last, granted: response.vote_granted }
    }
}

impl From<VoteReply> for VoteResponse<Types> {
    fn from(VoteReply { vote, last, granted }: VoteReply) -> Self {
        Self { vote: vote.into(), last_log_id: last.map(Into::into), vote_granted: granted }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Append {
    vote: Vote,
    previous: Option<LogId>,
    entries: Vec<Entry>,
    committed: Option<LogId>,
}

impl Append {
    pub fn term(&self) -> u64 {
        RaftVote::from(self.vote).leader_id.term
    }

    /// Whether the entries follow on from `previous` with none left out.
    ///
    /// A leader that runs quorlock 0.1.0 can purge entries that it is about to send, and then sends
    /// those that remain. A follower that took them would skip committed writes.
    pub fn is_consecutive(&self) -> bool {
        let first = self.previous.map_or(Some(0), |id| id.index.checked_add(1));
        let due = std::iter::successors(first, |index| index.checked_add(1));
        self.entries.iter().map(|entry| entry.id.index).eq(due.take(self.entries.len()))
    }
}

impl From<AppendEntriesRequest<Types>> for Append {
    fn from(request: AppendEntriesRequest<Types>) -> Self {
        Self {
            vote: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        }
    }
}

impl From<Append> for AppendEntriesRequest<Types> {
    fn from(append: Append) -> Self {
        Self {
            vote: append.vote.into(),
            prev_log_id: append.previous.map(Into::into),
            entries: append.entries.into_iter().map(Into::into).collect(),
            leader_commit: append.committed.map(Into::into),
        }
    }
}

/// The answer to an [`Append`].
#[derive(Serialize, Deserialize)]
struct AppendReply {
    appended: Appended,
    /// Someone waits on this follower for news of each commit.
    has_clients: bool,
}

#[derive(Serialize, Deserialize)]
enum Appended {
    UpTo(Option<LogId>),
    Conflict(LogId),
    HigherVote(Vote),
}

impl From<AppendResult<Types>> for Appended {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(matching) => Self::UpTo(matching.map(Into::into)),
            Err(AppendError::Conflict { log_id, hint: _ }) => Self::Conflict(log_id.into()),
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote.into()),
        }
    }
}

impl From<Appended> for AppendResult<Types> {
    fn from(appended: Appended) -> Self {
        match appended {
            Appended::UpTo(matching) => Ok(matching.map(Into::into)),
            Appended::Conflict(id) => Err(AppendError::Conflict { log_id: id.into(), hint: None }),
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote.into())),
        }
    }
}

impl Frame {
    /// Without the hint, the leader halves its way to the last match, with a round trip for each step.
    pub(super) fn of_append(result: AppendResult<Types>, has_clients: bool, hints: bool) -> Self {
        let log_ids = match &result {
            Err(AppendError::Conflict { hint: Some(hint), .. }) if hints => {
                pack(&hint.log_ids.iter().copied().map(LogId::from).collect::<Vec<_>>())
            }
            _ => Vec::new(),
        };
        Self {
            log_ids: log_ids.into(),
            ..Self::of(&AppendReply { appended: result.into(), has_clients })
        }
    }

    /// With whether the follower has clients.
    pub(super) fn read_append(&self) -> Result<(AppendResult<Types>, bool), Status> {
        let AppendReply { appended, has_clients } = self.read()?;
        let mut result = AppendResult::from(appended);
        if let Err(AppendError::Conflict { hint, .. }) = &mut result
            && !self.log_ids.is_empty()
        {
            let log_ids = unpack::<Vec<LogId>>(&self.log_ids)?.into_iter().map(Into::into);
            *hint = Some(ConflictHint::new(log_ids.collect()));
        }
        Ok((result, has_clients))
    }
}

/// Opens a snapshot transfer. Raw chunks follow, and the last answer is the follower's [`Vote`].
#[derive(Serialize, Deserialize)]
pub(super) struct Install {
    pub vote: Vote,
    pub bytes: u64,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::arbitrary::{bytes_like, config};
    use crate::raft::records::Content;

    fn samples() -> Vec<Vec<u8>> {
        let (vote, id) = (RaftVote::new_committed(2, 3).into(), LogId { term: 2, index: 300 });
        let (last, entries) = (Some(id), vec![Entry { id, content: Content::Blank }]);
        vec![
            pack(&Addressee { cluster: u128::MAX, node: 2, folder: 7 }),
            pack(&ElectionMessage::PreVote(Campaign { vote, last, by_transfer: false })),
            pack(&VoteReply { vote, last, granted: true }),
            pack(&Append { vote, previous: last, entries, committed: last }),
            pack(&AppendReply { appended: Appended::Conflict(id), has_clients: true }),
            pack(&Install { vote, bytes: 9 }),
        ]
    }

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn any_bytes_from_a_peer_decode_or_are_refused(bytes in bytes_like(samples())) {
            let outcomes = [
                unpack::<Addressee>(&bytes).map(drop),
                unpack::<crate::raft::formation::Introduction>(&bytes).map(drop),
                unpack::<crate::raft::peering::Presence>(&bytes).map(drop),
                unpack::<crate::raft::peering::Applicant>(&bytes).map(drop),
                unpack::<ElectionMessage>(&bytes).map(drop),
                unpack::<Install>(&bytes).map(drop),
                unpack::<VoteReply>(&bytes).map(|reply| _ = VoteResponse::from(reply)),
                unpack::<Append>(&bytes).map(|append| _ = AppendEntriesRequest::from(append)),
                unpack::<AppendReply>(&bytes).map(|it| _ = AppendResult::from(it.appended)),
            ];
            for refusal in outcomes.into_iter().filter_map(Result::err) {
                prop_assert_eq!(refusal.code(), tonic::Code::InvalidArgument);
            }
        }
    }

    #[test]
    fn a_transfer_lifts_the_lease_of_the_leader_that_made_it_and_no_other() {
        let leader = RaftVote::new_committed(4, 1);
        let received = |leadership_transfer_from, mine| {
            let vote = RaftVote::new(5, 2);
            let sent = VoteRequest { vote, last_log_id: None, leadership_transfer_from };
            let campaign: Campaign = unpack(&pack(&Campaign::from(sent))).unwrap();
            campaign.into_request(mine).leadership_transfer_from
        };
        assert_eq!(received(Some(leader), leader), Some(leader));
        assert_eq!(received(None, leader), None);
        for term in [3, 5, u64::MAX] {
            assert_eq!(received(Some(leader), RaftVote::new_committed(term, 3)), None);
        }
        assert_eq!(received(Some(leader), RaftVote::new(4, 3)), None);
    }

    #[test]
    fn a_conflict_carries_its_hint_beside_a_body_that_any_leader_reads() {
        let id = |index| LogId { term: 1, index }.into();
        let conflict = |hint| Err(AppendError::Conflict { log_id: id(9), hint });
        for log_ids in [vec![], vec![id(3), id(7)]] {
            let hinted = conflict(Some(ConflictHint::new(log_ids)));
            let [with, without] =
                [true, false].map(|it| Frame::of_append(hinted.clone(), true, it));
            assert_eq!(with.read_append().unwrap(), (hinted, true));
            assert_eq!(without.read_append().unwrap(), (conflict(None), true));
            assert_eq!(with.body, without.body);
        }
    }

    #[test]
    fn an_append_that_skips_an_entry_is_noticed() {
        let id = |index| LogId { term: 1, index };
        let follow = |previous: Option<u64>, indexes: &[u64]| {
            let blank = |index: &u64| Entry { id: id(*index), content: Content::Blank };
            let (vote, entries) = (RaftVote::new(1, 1).into(), indexes.iter().map(blank).collect());
            Append { vote, previous: previous.map(id), entries, committed: None }.is_consecutive()
        };
        assert!(follow(None, &[0, 1]) && follow(Some(33), &[34, 35]) && follow(Some(33), &[]));
        assert!(!follow(None, &[1]) && !follow(Some(33), &[36]) && !follow(Some(33), &[34, 36]));
        assert!(!follow(Some(u64::MAX), &[0]));
    }
}
