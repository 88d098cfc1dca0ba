//! The native protocol's reads and watches. Each runs when its barrier is applied.

use bytes::Bytes;
use quorlock_core::{
    Bookmark, Change, ConnectionId, Contender, Holder, Outcome, Page, Reader, SessionSummary, Stat,
    Survey, Users,
};
use quorlock_proto::{Path, Refusal, SessionId};

use super::watches::{Scope, Watches};

/// A request that changes no replicated state.
pub(crate) enum Query {
    Get {
        path: Path,
        stat_only: bool,
    },
    Children {
        path: Path,
        after: String,
        limit: usize,
    },
    Holders(Path),
    Who {
        path: Path,
        from: Option<Bookmark>,
        limit: usize,
    },
    Sessions(SessionId),
    Watch {
        id: u64,
        path: Path,
        scope: Scope,
        after: Option<u64>,
    },
    Unwatch(u64),
    Users,
    /// The front end could not make sense of the request. It still uses up its number.
    Refuse(Refusal),
}

pub(crate) enum Answer {
    Outcome(Outcome),
    Node(Bytes, Box<Stat>),
    Children(Page),
    Holders(Vec<Holder>),
    Survey(Survey),
    /// With where the next page starts.
    Sessions(Vec<SessionSummary>, Option<SessionId>),
    Watching {
        cursor: u64,
        gap: bool,
    },
    Users(Users),
}

impl Answer {
    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Outcome(outcome) => outcome.weight(),
            Self::Node(value, _) => size_of::<Stat>() + value.len(),
            Self::Children(page) => weight_of_paths(&page.children),
            // They share one path.
            Self::Holders(holders) => {
                holders.iter().map(|it| size_of::<Holder>() + it.label.len() + it.value.len()).sum()
            }
            Self::Survey(page) => page.contenders.iter().map(Contender::weight).sum(),
            Self::Sessions(page, _) => {
                let contenders = page.iter().flat_map(|session| &session.contenders);
                size_of_val(&page[..]) + contenders.map(Contender::weight).sum::<usize>()
            }
            // The users are shared with the state.
            Self::Watching { .. } | Self::Users(_) => 0,
        }
    }
}

pub(super) fn weight_of_paths(paths: &[Path]) -> usize {
    paths.iter().map(|path| size_of::<Path>() + path.as_str().len()).sum()
}

impl Query {
    /// Appends to `missed` the changes that a resumed watch is to be sent after this answer.
    pub(super) fn run(
        self,
        connection: ConnectionId,
        reader: Reader,
        watches: &mut Watches,
        now: u64,
        missed: &mut Vec<(u64, Change)>,
    ) -> Result<Answer, Refusal> {
        match self {
            Self::Get { path, stat_only: true } => {
                reader.stat(&path).map(|stat| Answer::Node(Bytes::new(), stat.into()))
            }
            Self::Get { path, stat_only: false } => reader
                .get(&path)
                .map(|(value, stat)| Answer::Node(value.unwrap_or_default(), stat.into())),
            Self::Users => reader.users().cloned().map(Answer::Users),
            Self::Children { path, after, limit } => {
                reader.page(&path, &after, limit).map(Answer::Children)
            }
            Self::Holders(path) => reader.holders(&path).map(Answer::Holders),
            Self::Who { path, from, limit } => {
                reader.viewer().survey(&path, from.as_ref(), limit).map(Answer::Survey)
            }
            Self::Sessions(after) => {
                let (page, next) = reader.viewer().sessions(after);
                Ok(Answer::Sessions(page, next))
            }
            Self::Watch { id, path, scope, after } => {
                reader.check_granted(path.as_str())?;
                let replay =
                    after.and_then(|after| watches.replay(&path, scope, after, now, reader));
                let cursor = after.filter(|_| replay.is_some()).unwrap_or(now);
                let gap = after.is_some() && replay.is_none();
                watches.add(connection, id, path, scope)?;
                missed.extend(replay.into_iter().flatten().map(|change| (id, change)));
                Ok(Answer::Watching { cursor, gap })
            }
            Self::Unwatch(id) => {
                watches.remove(connection, id);
                Ok(Answer::Outcome(Outcome::Done))
            }
            Self::Refuse(refusal) => Err(refusal),
        }
    }
}
