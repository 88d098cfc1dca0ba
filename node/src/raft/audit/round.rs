//! One comparison, and what it says of a member.

use std::collections::{BTreeMap, BTreeSet};

pub(super) type Digest = [u8; 32];

#[derive(Clone, Copy)]
pub(super) struct Report {
    pub digest: Digest,
    /// See [`origin`](super::origin).
    pub is_copy: bool,
}

/// As this member sees it.
pub(super) struct Round {
    pub index: u64,
    pub voters: BTreeSet<u64>,
    /// This member's own comes from its state, and never from the log.
    pub reports: BTreeMap<u64, Report>,
    /// Whether this process's own report is in the log. A round that it only replays was held without
    /// it, and members that were down then may be up now. So that round's dispute does not count.
    pub took_part: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// A majority of the voters has this member's digest.
    Agreed,
    /// A majority has another.
    Outvoted,
    /// There is no majority yet, and another digest has as many votes as this member's.
    Disputed,
    Open,
}

impl Round {
    fn supporters(&self, digest: Digest) -> impl Iterator<Item = &Report> {
        let reports = self.voters.iter().filter_map(|voter| self.reports.get(voter));
        reports.filter(move |report| report.digest == digest)
    }

    /// Copies add nothing to the member that they may have come from.
    fn witnesses(&self, digest: Digest) -> usize {
        let originals = self.supporters(digest).filter(|report| !report.is_copy).count();
        originals.max(self.supporters(digest).take(1).count())
    }

    fn is_majority(&self, votes: usize) -> bool {
        2 * votes > self.voters.len()
    }

    pub fn verdict(&self, me: u64) -> Verdict {
        let Some(mine) = self.reports.get(&me).map(|it| it.digest) else { return Verdict::Open };
        let others = self.reports.values().map(|it| it.digest).filter(|it| *it != mine);
        let rival = others.map(|digest| self.witnesses(digest)).max().unwrap_or(0);
        let own = if rival == 0 { self.supporters(mine).count() } else { self.witnesses(mine) };
        if self.is_majority(own) {
            Verdict::Agreed
        } else if self.is_majority(rival) {
            Verdict::Outvoted
        } else if rival >= own.max(1) {
            Verdict::Disputed
        } else {
            Verdict::Open
        }
    }

    /// Whether no report that is still to come could put this member's state in doubt.
    pub fn confirms(&self, me: u64) -> bool {
        self.reports.get(&me).is_some_and(|mine| {
            self.is_majority(self.witnesses(mine.digest))
                || self.supporters(mine.digest).count() == self.voters.len()
        })
    }

    pub fn is_unanimous(&self) -> bool {
        self.reports.values().map(|it| it.digest).collect::<BTreeSet<_>>().len() <= 1
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::Verdict::*;
    use super::*;

    /// Each letter is the digest of one member, from 1 on, and `-` is none. Capitals do not vote,
    /// and a letter with `'` after it is a copy.
    pub fn round(text: &str) -> Round {
        let letters = text.bytes().enumerate().filter(|(_, it)| *it != b'\'');
        let members = || (1..).zip(letters.clone());
        let report = |(at, letter): (usize, u8)| Report {
            digest: [letter.to_ascii_lowercase(); 32],
            is_copy: text[at + 1..].starts_with('\''),
        };
        let reported = members().filter(|(_, it)| it.1 != b'-');
        let voters = members().filter(|(_, it)| !it.1.is_ascii_uppercase());
        Round {
            index: 9,
            took_part: true,
            voters: voters.map(|it| it.0).collect(),
            reports: reported.map(|(id, it)| (id, report(it))).collect(),
        }
    }

    #[test]
    fn only_a_majority_of_the_voters_condemns_a_member() {
        for (digests, verdict) in [
            ("aa-", Agreed),
            ("aab", Agreed),
            ("abb", Outvoted),
            ("Abb-", Outvoted),
            ("aBB", Agreed),
            ("a--", Open),
            ("-bb", Open),
            ("aab--", Open),
            ("aB--", Open),
            ("ab", Disputed),
            ("ab-", Disputed),
            ("abc", Disputed),
            ("abb--", Disputed),
        ] {
            assert_eq!(round(digests).verdict(1), verdict, "{digests}");
        }
    }

    #[test]
    fn a_copy_is_no_second_witness() {
        for (digests, verdict, confirms) in [
            ("abb'", Disputed, false),
            ("aa'b", Disputed, false),
            ("ab'b'", Disputed, false),
            ("a'bb", Outvoted, false),
            ("a'aaab", Agreed, true),
            ("a'a-", Agreed, false),
            ("a'aa'", Agreed, true),
            ("A'aa-", Agreed, true),
        ] {
            let round = round(digests);
            assert_eq!((round.verdict(1), round.confirms(1)), (verdict, confirms), "{digests}");
        }
    }
}
