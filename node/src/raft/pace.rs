//! How long to wait for another member. It follows from how slow the members have lately been, so
//! that neither distance nor a busy host is taken for death.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::settings::SILENCE_LIMIT;

/// The election timeout does not grow past this, unless the operator's floor is above half of it.
const LONGEST: Duration = Duration::from_secs(2);

/// A late message counts less and less, and after this long not at all.
const MEMORY: Duration = Duration::from_secs(30);

/// Time enough, on one network, for a pre-vote and for the vote request that follows it to arrive.
const SHORTEST_TURN: Duration = Duration::from_millis(25);

pub(super) struct Pace {
    floor: Duration,
    /// The last few of each member. The shortest is the distance, and the rest is noise.
    round_trips: Mutex<BTreeMap<u64, [Duration; 3]>>,
    /// The longest recent wait for a message that did come, and when that was.
    worst_wait: Mutex<(Duration, Instant)>,
}

impl Pace {
    pub fn new(floor: Duration) -> Self {
        let worst_wait = (Duration::ZERO, Instant::now()).into();
        Self { floor, round_trips: Mutex::default(), worst_wait }
    }

    pub fn note_round_trip(&self, member: u64, time: Duration) {
        let mut all = self.round_trips.lock();
        let [_, older, newer] = *all.entry(member).or_insert([time; 3]);
        all.insert(member, [older, newer, time]);
        drop(all);
        self.note_wait(time);
    }

    pub fn keep_members(&self, is_member: impl Fn(&u64) -> bool) {
        self.round_trips.lock().retain(|id, _| is_member(id));
    }

    /// One that outlasted the election timeout was an outage, and says nothing of the usual pace.
    pub fn note_wait(&self, time: Duration) {
        if time >= self.worst_wait() && time < self.election_timeout() {
            *self.worst_wait.lock() = (time, Instant::now());
        }
    }

    fn worst_wait(&self) -> Duration {
        let (time, at) = *self.worst_wait.lock();
        time.mul_f64(MEMORY.saturating_sub(at.elapsed()).div_duration_f64(MEMORY))
    }

    /// To the farthest member.
    fn round_trip(&self) -> Duration {
        let all = self.round_trips.lock();
        all.values().filter_map(|times| times.iter().min()).max().copied().unwrap_or_default()
    }

    /// How long a follower bears silence from its leader.
    pub fn election_timeout(&self) -> Duration {
        let observed = (4 * self.round_trip()).max(2 * self.worst_wait());
        observed.clamp(self.floor, self.longest_election_timeout())
    }

    pub fn longest_election_timeout(&self) -> Duration {
        LONGEST.max(2 * self.floor)
    }

    /// A leader that has not heard from a quorum for this long, or a follower that has not heard
    /// from its leader, stops serving. A connection to a member is then replaced.
    pub fn silence_limit(&self) -> Duration {
        SILENCE_LIMIT.max(self.election_timeout() * 3 / 2)
    }

    /// Between the campaigns of followers that know their leader to be dead.
    pub fn campaign_turn(&self) -> Duration {
        SHORTEST_TURN.max(self.round_trip() * 3 / 2).min(self.election_timeout() / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    #[tokio::test(start_paused = true)]
    async fn the_timeout_follows_distance_and_lateness_but_no_outage() {
        let pace = Pace::new(ms(550));
        [1, 5000, 1].into_iter().for_each(|time| pace.note_round_trip(2, ms(time)));
        pace.note_wait(ms(600));
        assert_eq!(pace.election_timeout(), ms(550));
        pace.note_wait(ms(500));
        assert_eq!((pace.election_timeout(), pace.silence_limit()), (ms(1000), ms(1500)));
        tokio::time::sleep(MEMORY).await;
        assert_eq!(pace.election_timeout(), ms(550));

        pace.note_round_trip(3, ms(300));
        assert_eq!(pace.election_timeout(), ms(1200));
        pace.note_round_trip(4, ms(9000));
        assert_eq!(pace.election_timeout(), LONGEST);
        pace.keep_members(|id| *id < 4);
        assert_eq!(pace.election_timeout(), ms(1200));
        assert_eq!(Pace::new(ms(5000)).election_timeout(), ms(5000));
    }
}
