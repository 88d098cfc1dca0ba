//! When a node may send to a ZooKeeper client, and when it renews that client's session.
//!
//! These clients take anything that they receive as a sign of life, and then bear 2T/3 of silence.
//! A renewal that was submitted at `s`, and is confirmed, keeps the session until after `s + T`. So
//! if nothing is sent after `s + T/3`, the client knows that it is disconnected before its session
//! can expire.

use std::time::Duration;

/// For the way to the client, and for the client itself: Java's sleeps 100 ms before it tells of a
/// disconnection.
const MARGIN: Duration = Duration::from_millis(250);

/// A shorter session would have no time to speak in.
pub(crate) const MIN_TIMEOUT: Duration = Duration::from_secs(2);

/// A time is one since any fixed moment, on a clock that counts suspend.
pub(super) struct SendDeadline {
    timeout: Duration,
    /// When the latest confirmed renewal was submitted.
    confirmed: Duration,
    /// When the latest renewal was submitted.
    submitted: Duration,
    /// Its ticket, which no other has.
    ticket: u64,
    is_renewing: bool,
    heard: Duration,
    /// No renewal has been submitted since the client was heard.
    owes_renewal: bool,
}

impl SendDeadline {
    /// The handshake, which was submitted after it `arrived`, is the first renewal.
    pub fn new(timeout: Duration, arrived: Duration) -> Self {
        let [confirmed, submitted, heard] = [arrived; 3];
        Self {
            timeout,
            confirmed,
            submitted,
            ticket: 0,
            is_renewing: false,
            heard,
            owes_renewal: false,
        }
    }

    pub fn heard(&mut self, now: Duration) {
        (self.heard, self.owes_renewal) = (now, true);
    }

    /// The ticket of a renewal to submit now, if one is due.
    pub fn start_renewal(&mut self, now: Duration, has_output: bool) -> Option<u64> {
        if self.is_renewing || now < self.next_step(now, has_output)? {
            return None;
        }
        (self.submitted, self.is_renewing, self.owes_renewal) = (now, true, false);
        self.ticket += 1;
        Some(self.ticket)
    }

    pub fn unconfirmed_ticket(&self) -> Option<u64> {
        self.is_renewing.then_some(self.ticket)
    }

    /// A renewal that was sent twice is confirmed twice, perhaps after the next was submitted.
    pub fn confirm(&mut self, ticket: u64) {
        if self.unconfirmed_ticket() == Some(ticket) {
            (self.confirmed, self.is_renewing) = (self.submitted, false);
        }
    }

    /// Nothing may be sent from then on, unless another renewal is confirmed.
    pub fn silent_from(&self) -> Duration {
        let drift = self.timeout / 100;
        self.confirmed + self.timeout / 3 - MARGIN.max(drift)
    }

    pub fn may_send(&self, now: Duration) -> bool {
        now < self.silent_from()
    }

    /// Whether to close the connection, so that its client has time to find another node.
    pub fn is_overdue(&self, now: Duration) -> bool {
        self.is_renewing && self.next_step(now, false).is_some_and(|limit| now >= limit)
    }

    /// When the next renewal is due, or the present one overdue. A busy client costs the log a
    /// dozen in each T.
    ///
    /// Output does not wait for the client's next ping, since some ping only every 2T/3. But a client
    /// that has been silent for T may be dead, and its session is left to expire.
    pub fn next_step(&self, now: Duration, has_output: bool) -> Option<Duration> {
        let may_be_alive = now < self.heard + self.timeout;
        if self.is_renewing {
            Some(self.submitted + self.timeout / 3)
        } else if self.owes_renewal {
            Some(self.submitted + self.timeout / 12)
        } else {
            (has_output && may_be_alive).then(|| self.silent_from())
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
    fn only_a_confirmed_renewal_lets_it_speak_and_only_from_when_that_was_submitted() {
        let mut deadline = SendDeadline::new(ms(12_000), ms(0));
        assert_eq!((deadline.silent_from(), deadline.next_step(ms(0), false)), (ms(3750), None));
        deadline.heard(ms(400));
        assert_eq!([999, 1000].map(|at| deadline.start_renewal(ms(at), false)), [None, Some(1)]);
        deadline.heard(ms(1500));
        assert_eq!(deadline.start_renewal(ms(2500), false), None, "one at a time");
        assert_eq!(deadline.silent_from(), ms(3750));

        deadline.confirm(1);
        assert_eq!(deadline.start_renewal(ms(2600), false), Some(2), "for the last request");
        deadline.confirm(1);
        assert_eq!(deadline.silent_from(), ms(1000 + 3750));
        assert!(!deadline.is_overdue(ms(6599)) && deadline.is_overdue(ms(6600)));
    }

    #[test]
    fn a_silent_client_is_renewed_only_for_held_output_and_only_within_its_timeout() {
        let renews = |at, has_output| {
            SendDeadline::new(ms(12_000), ms(0)).start_renewal(ms(at), has_output).is_some()
        };
        assert_eq!(
            [3749, 3750, 11_999, 12_000].map(|at| renews(at, true)),
            [false, true, true, false]
        );
        assert!(!renews(5000, false));
    }
}
