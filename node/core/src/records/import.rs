//! A state from the tree of a ZooKeeper ensemble.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use quorlock_proto::limits::{MAX_VALUE_BYTES, check_size};
use quorlock_proto::{Code, Path, Refusal, Zxid};

use super::{Cluster, Content, Fact, Life, Loader, Node, Queued, Record};
use crate::access::Acl;
use crate::command::Lifetime;
use crate::credentials::Rule;
use crate::effect::Stat;
use crate::limits::Limits;
use crate::locks::{Entry, Recipe};
use crate::state::State;
use crate::version::LATEST_VERSION;

/// A node that no session owns.
#[derive(Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub struct ForeignNode {
    pub path: String,
    pub lifetime: Lifetime,
    pub value: Option<Bytes>,
    pub acl: Arc<[Rule]>,
    /// Its owner and the length of its value do not count.
    pub stat: Stat,
}

/// Each node must come right before those below it, and the built-in ones must be there. `zxid` is that of the
/// last change. The error has each node that this build cannot take, and why.
pub fn import(nodes: Vec<ForeignNode>, zxid: Zxid) -> Result<State, Vec<(String, Refusal)>> {
    let mut empty = State { zxid, ..State::default() };
    (empty.rules.version, empty.rules.limits) = (LATEST_VERSION, Limits::of_this_build());
    let users = empty.users.iter().map(|(name, user)| Fact::User(name.clone(), user.clone()));
    let (heads, mut problems) = (heads_of_queues(&nodes), Vec::new());
    let nodes = nodes.into_iter().filter_map(|node| {
        record_of(&node, &heads, &empty).map_err(|why| problems.push((node.path, why))).ok()
    });
    let mut loader = Loader::default();
    let facts = std::iter::once(Fact::Cluster(Cluster::of(&empty)))
        .chain(users)
        .chain(nodes.map(Fact::Node));
    // It goes on after a failure, so that all problems are found.
    let loaded = facts.map(|fact| loader.push(Record(fact))).reduce(Result::and).unwrap_or(Ok(()));
    match loaded.and_then(|()| loader.finish()) {
        _ if !problems.is_empty() => Err(problems),
        Ok(state) => Ok(state),
        Err(cause) => {
            Err(vec![("/".into(), Refusal::new(Code::InvalidArgument, cause.to_string()))])
        }
    }
}

/// For each lock, the number of the first of the persistent entries that kazoo's lock can make.
fn heads_of_queues(nodes: &[ForeignNode]) -> BTreeMap<Path, u64> {
    let mut heads = BTreeMap::<_, u64>::new();
    for (lock, number) in
        nodes.iter().filter_map(|it| place_of(it, &Path::well_formed(&it.path).ok()?))
    {
        heads.entry(lock).and_modify(|head| *head = number.min(*head)).or_insert(number);
    }
    heads
}

fn place_of(node: &ForeignNode, path: &Path) -> Option<(Path, u64)> {
    (node.lifetime == Lifetime::Persistent && Recipe::is_known(path))
        .then(|| path.parent().zip(Entry::number_in(path)))?
}

fn record_of(
    node: &ForeignNode,
    heads: &BTreeMap<Path, u64>,
    empty: &State,
) -> Result<Node, Refusal> {
    let (path, stat) = (Path::parse(&node.path)?, node.stat);
    check_size("its value", node.value.as_ref().map_or(0, Bytes::len), MAX_VALUE_BYTES)?;
    node.lifetime.check()?;
    let queued =
        |(lock, number)| Queued { is_admitted: heads[&lock] == number, since_ms: stat.created_ms };
    let content = Content {
        life: match node.lifetime {
            Lifetime::Ttl(ttl_ms) => Life::Ttl { ttl_ms, lapsed: false },
            Lifetime::Container | Lifetime::LingeringContainer => Life::LingeringContainer,
            Lifetime::Persistent | Lifetime::Ephemeral => Life::Persistent,
        },
        value: node.value.clone(),
        version: stat.version,
        acl: Acl::new(Some(&node.acl), &[], empty.rules.for_lists())?,
        acl_version: stat.acl_version,
        modified_zxid: stat.modified_zxid,
        modified_ms: stat.modified_ms,
        queued: place_of(node, &path).map(queued),
    };
    Ok(Node {
        depth: path.ancestors().count() as u32,
        name: path.name().into(),
        created_zxid: stat.created_zxid,
        created_ms: stat.created_ms,
        children_zxid: stat.children_zxid,
        children_version: stat.children_version,
        children_created: stat.children_created,
        content: Some(content),
    })
}
