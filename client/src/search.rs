//! When a client that has had a connection looks for another, and which node it takes.

use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::time::{sleep, timeout};

use crate::dial::{Dialer, Node, Patience};
use crate::session::Timing;

/// Between two rounds of questions. It is short next to the shortest session timeout.
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// How long a client stays with a follower before it looks for the leader again. It doubles.
const LEADER_SEARCH: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];

/// For about this long, a resting client lets others go first.
const YIELD: Duration = Duration::from_millis(700);

pub(crate) fn patience(timing: &Timing) -> Patience {
    Patience { for_an_answer: timing.connecting, for_a_leader: timing.connecting / 2 }
}

/// Clients that have lost their node together must not all come back together.
pub(crate) fn jittered(pause: Duration) -> Duration {
    pause / 2 + pause * u32::from(chance()) / 256
}

fn chance() -> u8 {
    rand::random()
}

/// For a client that needs only its next renewal. A new leader has a crowd of them to take back, so
/// each lets those with work go first, and then asks one node at a time.
pub(crate) async fn at_leisure(dialer: &Dialer, timing: Timing, spare: Duration) -> Option<Node> {
    let search = async {
        sleep(jittered(YIELD.min(spare / 4))).await;
        dialer.choose_any(patience(&timing), chance().into()).await
    };
    timeout(spare, search).await.ok().flatten()
}

/// For a node that has fallen silent. A new connection to the same node only helps if the old one is
/// dead. On a node that is merely slow, a resume would queue behind the keep-alive that it made void.
pub(crate) async fn replacement(dialer: &Dialer, timing: Timing, present: &Node) -> Node {
    dialer.forget_connections();
    loop {
        let pause = match dialer.choose(patience(&timing)).await {
            Ok(node) if node.status.id != present.status.id => return node,
            Ok(node) if !dialer.reaches(present, timing.silence).await => return node,
            Ok(_) => timing.silence / 2,
            Err(_) => LONGEST_PAUSE,
        };
        sleep(jittered(pause)).await;
    }
}

/// A follower serves too, at the cost of two more hops.
pub(crate) async fn leader(dialer: &Dialer, timing: Timing, present: &Node) -> Node {
    if present.leads() {
        return std::future::pending().await;
    }
    let [mut pause, longest] = LEADER_SEARCH;
    loop {
        sleep(jittered(pause)).await;
        let has_choice = dialer.addresses().len() > 1;
        match OptionFuture::from(has_choice.then(|| dialer.choose(timing.connecting))).await {
            Some(Ok(node)) if node.leads() && node.status.cluster == present.status.cluster => {
                return node;
            }
            _ => pause = longest.min(2 * pause),
        }
    }
}
