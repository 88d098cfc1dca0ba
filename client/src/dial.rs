//! Choosing a node. A client uses only the addresses that it was given, so tunnels and proxies work.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use quorlock_proto::host::{self, Channel};
use quorlock_proto::limits::MAX_SERVER_FRAME_BYTES;
use quorlock_proto::wire::quorlock_client::QuorlockClient;
use quorlock_proto::wire::{StatusReply, StatusRequest};
use tokio::time::{Instant, timeout, timeout_at};

use crate::endpoints::Address;

/// How long the others get, once some node has answered. A node that has fallen silent must not
/// use up the time in which the session can be saved.
const PATIENCE_WITH_STRAGGLERS: Duration = Duration::from_millis(100);

/// How long a node that is known not to serve may hold up the next round.
const PATIENCE_WITHOUT_A_CHOICE: Duration = Duration::from_millis(400);

/// A connection to a node that can serve.
#[derive(Clone)]
pub(crate) struct Node {
    pub name: String,
    pub leads: bool,
    pub client: QuorlockClient<Channel>,
}

/// Connects, and asks the node for its status.
pub(crate) async fn probe(
    address: &Address,
    patience: Duration,
) -> Result<(QuorlockClient<Channel>, StatusReply), String> {
    let channel = host::connect(address.endpoint.clone());
    let mut client = QuorlockClient::new(channel).max_decoding_message_size(MAX_SERVER_FRAME_BYTES);
    match timeout(patience, client.status(StatusRequest {})).await {
        Ok(Ok(reply)) => Ok((client, reply.into_inner())),
        Ok(Err(status)) => Err(explain(&status)),
        Err(_) => Err("no answer".into()),
    }
}

/// Asks all nodes at once, and takes the leader or else a follower. Fails with what each one said.
pub(crate) async fn choose(addresses: &[Address], patience: Duration) -> Result<Node, String> {
    let mut probes: FuturesUnordered<_> = (addresses.iter().enumerate())
        .map(|(index, address)| async move { (index, probe(address, patience).await) })
        .collect();
    let mut problems = vec![String::from("no answer"); addresses.len()];
    let (mut follower, mut any_answered) = (None, false);
    let mut give_up = Instant::now() + patience;
    while let Ok(Some((index, answer))) = timeout_at(give_up, probes.next()).await {
        match answer {
            Ok((client, StatusReply { id, leader: Some(leader), .. })) => {
                let node =
                    Node { name: addresses[index].name.clone(), leads: id == leader, client };
                if node.leads {
                    return Ok(node);
                }
                follower.get_or_insert(node);
                give_up = give_up.min(Instant::now() + PATIENCE_WITH_STRAGGLERS);
            }
            Ok((_, reply)) => {
                (problems[index], any_answered) = (reply.problem, true);
                give_up = give_up.min(Instant::now() + PATIENCE_WITHOUT_A_CHOICE);
            }
            Err(cause) => problems[index] = cause,
        }
    }
    follower.ok_or_else(|| {
        let each = addresses.iter().zip(problems).map(|(at, why)| format!("{}: {why}", at.name));
        let each = each.collect::<Vec<_>>().join("\n  ");
        match any_answered {
            true => format!("there is no quorum among the nodes in reach\n  {each}"),
            false => format!(
                "no node is reachable; check the endpoints, and that the nodes run\n  {each}"
            ),
        }
    })
}

/// The innermost cause, which is the one that says "connection refused".
pub(crate) fn explain(status: &tonic::Status) -> String {
    if status.code() == tonic::Code::Unimplemented {
        return "this is not the client port of a quorlock node".into();
    }
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    causes.last().map_or_else(|| status.message().into(), ToString::to_string)
}
