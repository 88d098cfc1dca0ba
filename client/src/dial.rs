//! Choosing a node, among the addresses that a client was given and those that it has learnt.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream, FuturesUnordered};
use parking_lot::Mutex;
use quorlock_proto::host::{self, Channel};
use quorlock_proto::limits::MAX_SERVER_FRAME_BYTES;
use quorlock_proto::wire::quorlock_client::QuorlockClient;
use quorlock_proto::wire::{Readiness, StatusReply, StatusRequest};
use quorlock_proto::{Code, DEFAULT_PORT, Refusal, address, failure};
use tokio::time::{Instant, timeout, timeout_at};
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Endpoint;
use tonic::{Request, Status};

use crate::{Error, Options};

/// The nodes of `quorlock dev`. The first is also that of a plain `quorlock serve`.
pub const DEFAULT_ENDPOINTS: &str = "127.0.0.1:7181,127.0.0.1:7182,127.0.0.1:7183";

/// How long the others get, once some node has answered. A node that has fallen silent must not
/// use up the time in which the session can be saved.
const PATIENCE_WITH_STRAGGLERS: Duration = Duration::from_millis(100);

/// How long a node that is known not to serve may hold up the next round.
const PATIENCE_WITHOUT_A_CHOICE: Duration = Duration::from_millis(400);

const NO_ANSWER: &str = "no answer";

/// How much of a cluster's identity a restore keeps.
const LINEAGE_DIGITS: usize = 16;

#[derive(Clone)]
pub(crate) struct Address {
    /// `host:port`.
    pub name: String,
    endpoint: Endpoint,
    /// If it was learnt, the cluster that must answer there. Another may have the address by now.
    cluster: Option<String>,
}

/// A name, and one of its addresses.
pub(crate) type Target = (String, IpAddr);

/// A connection that serves the next round too, so that an outage does not cost the nodes a
/// handshake for each question.
struct Kept {
    channel: Channel,
    unanswered_since: Option<Instant>,
}

/// How long to wait for a node.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    pub for_an_answer: Duration,
    /// For a node to find a leader, before it answers that it has none.
    pub for_a_leader: Duration,
}

impl From<Duration> for Patience {
    fn from(for_an_answer: Duration) -> Self {
        Self { for_an_answer, for_a_leader: Duration::ZERO }
    }
}

/// A connection to a node, and what that said of itself.
#[derive(Clone)]
pub(crate) struct Node {
    pub name: String,
    pub address: IpAddr,
    pub channel: Channel,
    pub status: StatusReply,
}

impl Node {
    pub fn leads(&self) -> bool {
        self.status.leader == Some(self.status.id)
    }
}

pub(crate) fn client(channel: Channel) -> QuorlockClient<Channel> {
    QuorlockClient::new(channel).max_decoding_message_size(MAX_SERVER_FRAME_BYTES)
}

pub(crate) struct Dialer {
    given: Vec<Address>,
    /// None without discovery.
    learnt: Option<Mutex<Vec<Address>>>,
    /// The cluster that has served this client. A given address may pass to another, whose locks do
    /// not exclude its own.
    home: Mutex<Option<String>>,
    kept: Mutex<BTreeMap<Target, Kept>>,
    tls: Option<address::ClientTls>,
    authorization: Option<AsciiMetadataValue>,
}

impl Dialer {
    pub fn new(endpoints: &str, options: &Options) -> Result<Self, Refusal> {
        let invalid = |message: &str| Refusal::new(Code::InvalidArgument, message);
        let tls = options.tls.0.clone().transpose().map_err(|problem| invalid(&problem))?;
        let secret = options.secret.0.as_ref();
        if tls.is_none() && (secret.is_some() || endpoints.to_lowercase().contains("s://")) {
            return Err(invalid(
                "a secret, and an https endpoint, need TLS; give the cluster's CA",
            ));
        }
        if secret.is_some_and(|secret| !secret.contains(':')) {
            return Err(invalid("the secret lacks its user's name; write it as user:secret"));
        }
        let authorization = secret.map(|secret| {
            let text = format!("Basic {}", BASE64_STANDARD.encode(secret));
            let mut value = AsciiMetadataValue::try_from(text).expect("Base64 is ASCII");
            value.set_sensitive(true);
            value
        });
        let learnt = options.discovery.then(Mutex::default);
        let (given, home, kept) = Default::default();
        let dialer = Self { given, learnt, home, kept, tls, authorization };
        let names = address::parse_list(endpoints, DEFAULT_PORT)?.into_iter();
        let given = names.map(|name| dialer.address(name, None)).collect::<Result<_, _>>()?;
        Ok(Self { given, ..dialer })
    }

    fn address(&self, name: String, cluster: Option<String>) -> Result<Address, Refusal> {
        Ok(Address { endpoint: address::endpoint(&name, self.tls.is_some())?, name, cluster })
    }

    /// Takes these as the members' addresses, which a node of `cluster` has told.
    pub fn learn(&self, cluster: &str, names: impl IntoIterator<Item = String>) {
        *self.home.lock() = Some(cluster.into());
        let Some(learnt) = &self.learnt else { return };
        let new = names.into_iter().filter(|name| self.given.iter().all(|it| it.name != *name));
        *learnt.lock() = new.flat_map(|name| self.address(name, Some(cluster.into()))).collect();
    }

    pub fn addresses(&self) -> Vec<Address> {
        let learnt = self.learnt.iter().flat_map(|learnt| learnt.lock().clone());
        self.given.iter().cloned().chain(learnt).collect()
    }

    pub fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Some(value) = &self.authorization {
            request.metadata_mut().insert("authorization", value.clone());
        }
        request
    }

    /// Asks the node at each address of the name for its status. Only a failure of the name
    /// itself comes with no address.
    pub fn probe<'a>(
        &'a self,
        address: &'a Address,
        patience: Patience,
    ) -> BoxStream<'a, (Option<IpAddr>, Result<Node, Error>)> {
        let host = address.endpoint.uri().host().unwrap_or_default();
        let found = timeout(patience.for_an_answer, host::addresses_of(host));
        let ask_each = move |found| match found {
            Ok(Ok(all)) => {
                let ask =
                    move |at| async move { (Some(at), self.ask(address, at, patience).await) };
                Vec::into_iter(all).map(ask).collect::<FuturesUnordered<_>>().boxed()
            }
            Ok(Err(unknown)) => unresolved(ToString::to_string(&unknown)),
            Err(_) => unresolved(format!("the name {host} was not found: no name server answers")),
        };
        stream::once(found).flat_map(ask_each).boxed()
    }

    async fn ask(&self, address: &Address, at: IpAddr, patience: Patience) -> Result<Node, Error> {
        let target = (address.name.clone(), at);
        let channel = self.channel(&target, &address.endpoint, patience.for_an_answer);
        let wait_ms = patience.for_a_leader.as_millis() as u32;
        let mut node = client(channel.clone());
        let asked = node.status(self.request(StatusRequest { wait_ms }));
        let answer = timeout(patience.for_an_answer, asked).await;
        let answer = answer.map_err(|_| Error::Unavailable(NO_ANSWER.into()))?;
        self.kept.lock().entry(target).and_modify(|kept| kept.unanswered_since = None);
        let status = answer.map_err(|status| error(&status))?.into_inner();
        if address.cluster.as_ref().is_some_and(|cluster| *cluster != status.cluster) {
            return Err(Error::Unavailable("it is of another cluster".into()));
        }
        Ok(Node { name: address.name.clone(), address: at, channel, status })
    }

    /// Whether the connection to `node` still carries a call.
    pub async fn reaches(&self, node: &Node, patience: Duration) -> bool {
        let mut node = client(node.channel.clone());
        let asked = node.status(self.request(StatusRequest::default()));
        matches!(timeout(patience, asked).await, Ok(Ok(_)))
    }

    /// A silent connection is replaced, since after a partition TCP can take minutes to try again.
    fn channel(&self, target: &Target, endpoint: &Endpoint, patience: Duration) -> Channel {
        let mut all = self.kept.lock();
        all.retain(|_, kept| kept.unanswered_since.is_none_or(|since| since.elapsed() < patience));
        let kept = all.entry(target.clone()).or_insert_with(|| Kept {
            channel: host::connect(endpoint.clone(), self.tls.clone(), Some(target.1)),
            unanswered_since: None,
        });
        kept.unanswered_since.get_or_insert_with(Instant::now);
        kept.channel.clone()
    }

    /// Has the next round make new connections.
    pub fn forget_connections(&self) {
        self.kept.lock().clear();
    }

    /// Asks all nodes at once, and takes the leader or else a follower. Fails with a refusal of the
    /// credential, or with what each one said.
    ///
    /// It takes a node of another cluster only if that was restored from its own, of which none answers.
    pub async fn choose(&self, patience: impl Into<Patience>) -> Result<Node, Error> {
        self.ask_all(&self.addresses(), patience.into()).await.map(|node| self.keep_only(node))
    }

    /// Asks one name at a time, and takes the first node of its own cluster that is up to date. It
    /// begins where it has a connection, and then goes round from the place `first`.
    pub async fn choose_any(&self, patience: Patience, first: usize) -> Option<Node> {
        let mut addresses = self.addresses();
        let first = first.checked_rem(addresses.len())?;
        addresses.rotate_left(first);
        addresses.sort_by_key(|it| self.kept.lock().keys().all(|(name, _)| *name != it.name));
        for address in addresses {
            if let Ok(node) = self.ask_all(&[address], patience).await
                && self.home.lock().as_ref() == Some(&node.status.cluster)
                && node.status.readiness() != Readiness::Behind
            {
                return Some(self.keep_only(node));
            }
        }
        None
    }

    fn keep_only(&self, node: Node) -> Node {
        self.kept.lock().retain(|(name, at), _| (name, *at) == (&node.name, node.address));
        node
    }

    async fn ask_all(&self, addresses: &[Address], patience: Patience) -> Result<Node, Error> {
        let each = addresses.iter().enumerate().map(|(index, address)| {
            self.probe(address, patience).map(move |(_, answer)| (index, answer)).boxed()
        });
        let mut probes = stream::select_all(each.collect::<Vec<_>>());
        let mut problems = vec![Vec::new(); addresses.len()];
        let (mut follower, mut refusal, mut any_answered) = (None::<Node>, None, false);
        let (home, mut successor) = (self.home.lock().clone(), None);
        let mut strangers = BTreeSet::new();
        // A moment longer than each waits by itself, so that it can say for what.
        let mut give_up = Instant::now() + patience.for_an_answer + PATIENCE_WITH_STRAGGLERS / 10;
        while let Ok(Some((index, answer))) = timeout_at(give_up, probes.next()).await {
            match answer {
                Ok(node) if home.as_ref().is_some_and(|home| *home != node.status.cluster) => {
                    problems[index]
                        .push("it is of another cluster, which only a new client uses".into());
                    let lineage = |cluster: &str| cluster.get(..LINEAGE_DIGITS).map(String::from);
                    let is_restored =
                        home.as_deref().and_then(lineage) == lineage(&node.status.cluster);
                    if !is_restored && !node.status.cluster.is_empty() {
                        strangers.insert(index);
                    }
                    successor =
                        successor.or(node.status.leader.filter(|_| is_restored).map(|_| node));
                }
                Ok(node) if node.leads() => return Ok(node),
                Ok(node) if node.status.leader.is_some() => {
                    follower.take_if(|it| it.status.readiness() == Readiness::Behind);
                    follower.get_or_insert(node);
                    give_up = give_up.min(Instant::now() + PATIENCE_WITH_STRAGGLERS);
                }
                Ok(node) => {
                    problems[index].push(node.status.problem);
                    any_answered = true;
                    give_up = give_up.min(Instant::now() + PATIENCE_WITHOUT_A_CHOICE);
                }
                Err(Error::Unavailable(cause)) => problems[index].push(cause),
                Err(refused) => refusal = Some(refused),
            }
        }
        let chosen = follower.or(successor.filter(|_| !any_answered && refusal.is_none()));
        // The given addresses come first. One of them alone may only have passed to somebody else.
        if !any_answered && 2 * strangers.range(..self.given.len()).count() > self.given.len() {
            let message = "the endpoints now belong to another cluster, which has none of this client's locks \
                           and may repeat their tokens; make a new client to use it";
            refusal = Some(Refusal::new(Code::OtherCluster, message).into());
        }
        chosen.ok_or_else(|| refusal.unwrap_or_else(|| {
            let each = addresses.iter().zip(problems).map(|(at, mut why)| {
                why.dedup();
                format!("{}: {}", at.name, if why.is_empty() { NO_ANSWER.into() } else { why.join("; ") })
            });
            let each = each.collect::<Vec<_>>().join("\n  ");
            Error::Unavailable(match any_answered {
                true => format!("there is no quorum among the nodes in reach\n  {each}"),
                false => format!(
                    "no node is reachable; check the endpoints and TLS, and that the nodes run\n  {each}"
                ),
            })
        }))
    }
}

fn unresolved<'a>(problem: String) -> BoxStream<'a, (Option<IpAddr>, Result<Node, Error>)> {
    stream::iter([(None, Err(Error::Unavailable(problem)))]).boxed()
}

/// What a failed call means.
pub(crate) fn error(status: &Status) -> Error {
    let code = match status.code() {
        tonic::Code::Unauthenticated => Code::Unauthenticated,
        tonic::Code::PermissionDenied => Code::PermissionDenied,
        tonic::Code::InvalidArgument => Code::InvalidArgument,
        tonic::Code::FailedPrecondition => Code::MembersDown,
        _ => return Error::Unavailable(explain(status)),
    };
    Refusal::new(code, status.message()).into()
}

pub(crate) fn explain(status: &Status) -> String {
    if status.code() == tonic::Code::Unimplemented {
        return "this is not the client port of a quorlock node".into();
    }
    failure::explain(status)
}
