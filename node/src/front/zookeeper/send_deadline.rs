//! When a node may send to a ZooKeeper client, and when it renews that client's session.
//!
//! These clients take anything that they receive as a sign of life, and then bear 2T/3 of silence.
//! A renewal that was submitted after a request arrived at `a`, and is confirmed, keeps the session
//! until after `a + T`. So if nothing is sent after `a + T/3`, the client knows that it is
//! disconnected before its session can expire.

use std::time::Duration;

/// For the way to the client, and for the client itself: Java's sleeps 100 ms before it tells of a
/// disconnection. It is small because an idle client pings only every T/3, and an event that falls
/// into the margin waits for that.
const MARGIN: Duration = Duration::from_millis(250);

/// A shorter session would have no time to speak in.
pub(super) const MIN_TIMEOUT: Duration = Duration::from_secs(2);

/// A time is one since any fixed moment, on a clock that counts suspend.
pub(super) struct SendDeadline {
    timeout: Duration,
    /// The latest arrival that a confirmed renewal has followed.
    confirmed: Duration,
    /// The latest arrival that no renewal has followed yet.
    unrenewed: Option<Duration>,
    /// The arrival that the renewal now on its way follows.
    renewing: Option<Duration>,
    last_renewal: Duration,
}

impl SendDeadline {
    /// The handshake, which arrived then, is the first renewal.
    pub fn new(timeout: Duration, arrived: Duration) -> Self {
        Self { timeout, confirmed: arrived, unrenewed: None, renewing: None, last_renewal: arrived }
    }

    pub fn heard(&mut self, now: Duration) {
        self.unrenewed = Some(now);
    }

    /// Whether to submit a renewal now.
    pub fn start_renewal(&mut self, now: Duration) -> bool {
        let is_due = self.renewing.is_none() && self.next_step().is_some_and(|due| now >= due);
        if is_due {
            (self.renewing, self.last_renewal) = (self.unrenewed.take(), now);
        }
        is_due
    }

    pub fn renewed(&mut self) {
        self.confirmed = self.renewing.take().unwrap_or(self.confirmed);
    }

    /// Nothing may be sent from then on, unless another renewal is confirmed.
    pub fn silent_from(&self) -> Duration {
        let drift = self.timeout / 100;
        self.confirmed + self.timeout / 3 - MARGIN.max(drift)
    }

    /// Whether to close the connection, so that its client has time to find another node.
    pub fn is_overdue(&self, now: Duration) -> bool {
        self.renewing.is_some() && self.next_step().is_some_and(|limit| now >= limit)
    }

    /// When the next renewal is due, or the present one overdue. A busy client costs the log a
    /// dozen in each T.
    pub fn next_step(&self) -> Option<Duration> {
        match self.renewing {
            Some(_) => Some(self.last_renewal + self.timeout / 3),
            None => self.unrenewed.map(|_| self.last_renewal + self.timeout / 12),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    #[test]
    fn only_a_confirmed_renewal_lets_it_speak_and_only_from_the_arrival_before_it() {
        let mut deadline = SendDeadline::new(ms(12_000), ms(0));
        assert_eq!((deadline.silent_from(), deadline.next_step()), (ms(3750), None));
        deadline.heard(ms(400));
        assert!(!deadline.start_renewal(ms(999)) && deadline.start_renewal(ms(1000)));
        deadline.heard(ms(1500));
        assert!(!deadline.start_renewal(ms(2500)), "one at a time");
        assert_eq!(deadline.silent_from(), ms(3750));

        deadline.renewed();
        assert_eq!(deadline.silent_from(), ms(400 + 3750));
        assert!(deadline.start_renewal(ms(2600)), "the last request is renewed too");
        assert!(!deadline.is_overdue(ms(6599)) && deadline.is_overdue(ms(6600)));
    }

    #[test]
    fn a_silent_client_is_not_renewed() {
        let mut deadline = SendDeadline::new(ms(12_000), ms(0));
        assert!(!deadline.start_renewal(ms(60_000)) && !deadline.is_overdue(ms(60_000)));
    }
}
