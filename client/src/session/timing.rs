//! Every wait of a session, as it follows from the session timeout T.

use std::time::Duration;

#[derive(Clone, Copy)]
pub(crate) struct Timing {
    /// How long guards are valid from the sending of an acknowledged renewal.
    pub validity: Duration,
    /// Between keep-alives.
    pub keep_alive: Duration,
    /// The same for a session that has nothing to lose, and would only be opened again.
    pub idle_keep_alive: Duration,
    /// How long a node may owe an answer and send nothing. With `keep_alive`, that leaves more than
    /// half of T in which to find another node.
    pub silence: Duration,
    /// How much longer its connection is kept while no other is found. A crowded node may answer late
    /// and yet have no room for a new one. The rest of `outage` is for learning a cause to show.
    pub keeping_silent_link: Duration,
    /// For a node to answer a status call, or a hello.
    pub connecting: Duration,
    /// How long a request that the cluster has not answered waits for a connection.
    pub outage: Duration,
    /// A resting client looks for a node at its leisure until its guards have only this long left.
    /// That allows for a hello that gets no answer.
    pub reserve: Duration,
    /// For a close to be confirmed. It allows for a move from a silent node, since a close that is given up leaves
    /// the locks taken for T.
    pub closing: Duration,
}

impl Timing {
    /// How often requests are checked for having waited out an outage.
    pub const TICK_IN_OUTAGE: Duration = Duration::from_millis(100);

    pub fn of(timeout: Duration) -> Self {
        let secs = Duration::from_secs;
        let outage = timeout.clamp(secs(3), secs(30));
        let connecting = (timeout / 4).clamp(secs(1), secs(5));
        let silence = (timeout / 5).clamp(Duration::from_millis(250), secs(3));
        Self {
            validity: quorlock_proto::limits::validity(timeout),
            keep_alive: timeout / 5,
            idle_keep_alive: timeout / 2,
            silence,
            keeping_silent_link: outage.min(timeout) / 2,
            connecting,
            outage,
            reserve: (timeout / 2).max(connecting + timeout / 4),
            closing: timeout.min(secs(3)).max(2 * silence),
        }
    }
}

#[test]
fn a_close_outlasts_a_node_that_falls_silent() {
    for seconds in [1, 2, 10, 15, 60, 600] {
        let timing = Timing::of(Duration::from_secs(seconds));
        assert!(timing.closing >= 2 * timing.silence, "{seconds}");
    }
}
