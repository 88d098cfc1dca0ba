//! What a member has lately heard from the others, and what follows for elections. No promise rests
//! on any of it: these rules decide only when to ask for votes, and when to decline.

use std::time::Duration;

use tokio::time::Instant;

use super::pace::Pace;

/// The wait for an election doubles with each that fails, this many times.
const DOUBLINGS: u64 = 4;

pub(super) struct Contact {
    /// Entries or a heartbeat. A start counts as one.
    pub append: Instant,
    /// Of the last leader that it has heard, or been.
    led_term: u64,
    term: u64,
    since_append: Leaderless,
}

/// When each of these happened, since it last heard from a leader.
#[derive(Default)]
struct Leaderless {
    found_port_closed: Option<Instant>,
    first_campaign: Option<Instant>,
    last_campaign: Option<Instant>,
    campaigns: u64,
    granted_pre_vote: Option<Instant>,
    /// A vote was asked for, by another member or by this one.
    saw_election: Option<Instant>,
    /// How often its term has risen. One that was away skips many terms, whose elections did not fail.
    elections: u64,
}

/// A member's place among the voters other than a dead leader.
#[derive(Clone, Copy)]
pub(super) struct Rank {
    pub ahead: u32,
    pub all: u32,
}

impl Contact {
    pub fn new(term: u64) -> Self {
        Self { append: Instant::now(), led_term: term, term, since_append: Leaderless::default() }
    }

    pub fn silence(&self) -> Duration {
        self.append.elapsed()
    }

    /// From the leader of `term`. One that has been deposed does not count.
    pub fn note_append(&mut self, term: u64, pace: &Pace) {
        if term == self.led_term {
            pace.note_wait(self.silence());
        }
        if term >= self.term {
            *self = Self::new(term);
        }
    }

    /// This member's own term, and whether it leads.
    pub fn note_term(&mut self, term: u64, leads: bool) {
        if leads {
            *self = Self::new(term);
        } else if term > self.term {
            self.term = term;
            self.since_append.elections += 1;
            self.note_election();
        }
    }

    pub fn note_election(&mut self) {
        self.since_append.saw_election = Some(Instant::now());
    }

    pub fn note_closed_port(&mut self) {
        self.since_append.found_port_closed.get_or_insert_with(Instant::now);
    }

    pub fn note_campaign(&mut self) {
        self.since_append.first_campaign.get_or_insert_with(Instant::now);
        self.since_append.last_campaign = Some(Instant::now());
        self.since_append.campaigns += 1;
    }

    pub fn note_pre_vote_granted(&mut self) {
        self.since_append.granted_pre_vote = Some(Instant::now());
    }

    pub fn knows_leader_is_dead(&self) -> bool {
        self.since_append.found_port_closed.is_some()
    }

    /// It gives up on its leader sooner than it campaigns, so that the first to campaign finds votes.
    pub fn hears_leader(&self, pace: &Pace) -> bool {
        !self.knows_leader_is_dead() && self.silence() < pace.election_timeout() * 3 / 5
    }

    /// Whether an election may yet succeed, which a new one would spoil.
    pub fn awaits_election(&self, pace: &Pace) -> bool {
        let began = self.since_append.saw_election;
        began.is_some_and(|at| at.elapsed() < self.time_for_election(pace) * 3 / 5)
    }

    /// Whether it has only just begun to campaign, so that a rival may be doing the same.
    pub fn may_be_in_a_tie(&self, pace: &Pace) -> bool {
        let began = self.since_append.first_campaign;
        began.is_some_and(|at| at.elapsed() < pace.election_timeout() / 2)
    }

    fn time_for_election(&self, pace: &Pace) -> Duration {
        let failed = self.since_append.elections.saturating_sub(1).min(DOUBLINGS);
        pace.election_timeout() / 2 * (1 << failed)
    }

    /// When to ask for pre-votes. `chance` is from 0 to 1, and keeps the members apart.
    pub fn next_campaign(&self, pace: &Pace, rank: Rank, chance: f64) -> Instant {
        let Leaderless {
            found_port_closed,
            campaigns,
            last_campaign,
            granted_pre_vote,
            saw_election,
            ..
        } = self.since_append;
        let (timeout, turn) = (pace.election_timeout(), pace.campaign_turn());
        let after = |at: Option<Instant>, wait| at.map(|at| at + wait);
        let spread = |wait: Duration| wait + timeout.mul_f64(0.3 * chance);
        let is_fresh = |found: &Instant| last_campaign.is_none_or(|at| at < *found + timeout);
        let due = match (saw_election, found_port_closed.filter(is_fresh)) {
            // All find out at the same moment, so they take turns, or the vote would split.
            (None, Some(found)) => after(last_campaign, turn * rank.all.max(1))
                .unwrap_or(found + turn / 4 + turn * rank.ahead),
            // The others may have needed a moment longer to give their leader up.
            (None, None) if campaigns == 1 && found_port_closed.is_none() => {
                last_campaign.unwrap_or(self.append) + spread(timeout / 2)
            }
            (None, None) => last_campaign.unwrap_or(self.append) + spread(timeout),
            (Some(began), _) => {
                last_campaign.unwrap_or(began).max(began) + spread(self.time_for_election(pace))
            }
        };
        due.max(after(granted_pre_vote, timeout / 2).unwrap_or(due))
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    const TIMEOUT: Duration = Duration::from_millis(600);

    fn wait(contact: &Contact, pace: &Pace, ahead: u32) -> Duration {
        contact.next_campaign(pace, Rank { ahead, all: 2 }, 0.0) - Instant::now()
    }

    #[tokio::test(start_paused = true)]
    async fn each_failed_election_is_followed_by_a_more_patient_one() {
        let (pace, mut contact) = (Pace::new(TIMEOUT), Contact::new(7));
        assert_eq!(wait(&contact, &pace, 0), TIMEOUT);
        for (term, halves) in (8..).zip([1, 2, 4, 8, 16, 16]) {
            contact.note_term(term, false);
            contact.note_append(7, &pace);
            assert_eq!(wait(&contact, &pace, 0), TIMEOUT / 2 * halves);
            assert!(contact.awaits_election(&pace));
        }
        contact.note_append(13, &pace);
        assert!(wait(&contact, &pace, 0) == TIMEOUT && !contact.awaits_election(&pace));
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_first_failed_pre_vote_is_repeated_early() {
        let (pace, mut contact) = (Pace::new(TIMEOUT), Contact::new(7));
        for expected in [TIMEOUT / 2, TIMEOUT, TIMEOUT] {
            contact.note_campaign();
            assert_eq!(wait(&contact, &pace, 0), expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn terms_that_passed_while_it_was_away_do_not_count_as_failed_elections() {
        let (pace, mut contact) = (Pace::new(TIMEOUT), Contact::new(7));
        contact.note_term(20, false);
        sleep(TIMEOUT / 2).await;
        assert!(!contact.awaits_election(&pace));
    }

    #[tokio::test(start_paused = true)]
    async fn a_closed_port_brings_quick_turns_until_another_member_is_backed_or_the_leader_is_back()
    {
        let (pace, mut contact) = (Pace::new(TIMEOUT), Contact::new(7));
        contact.note_closed_port();
        assert!(!contact.hears_leader(&pace));
        assert_eq!(wait(&contact, &pace, 1) - wait(&contact, &pace, 0), pace.campaign_turn());
        assert!(wait(&contact, &pace, 0) < pace.campaign_turn());
        contact.note_pre_vote_granted();
        assert_eq!(wait(&contact, &pace, 0), TIMEOUT / 2);

        sleep(TIMEOUT).await;
        contact.note_campaign();
        assert_eq!(wait(&contact, &pace, 0), TIMEOUT, "without a quorum it slows down");
        contact.note_append(7, &pace);
        assert!(contact.hears_leader(&pace));
    }
}
