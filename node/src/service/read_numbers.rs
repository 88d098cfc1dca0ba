//! A client numbers its reads along with its writes, and the core takes no number out of order. So
//! the log is told which numbers went to reads, but only when a write follows them.

use std::ops::RangeInclusive;

/// Of one connection.
pub(super) struct ReadNumbers {
    /// The highest that the log has, or has been sent.
    logged: u64,
    /// The highest in an unbroken row, with the reads.
    used: u64,
    has_new_reads: bool,
    /// The session has had an earlier connection, and this one no request yet.
    may_jump: bool,
}

impl ReadNumbers {
    pub fn after(applied: u64, is_resumed: bool) -> Self {
        Self { logged: applied, used: applied, has_new_reads: false, may_jump: is_resumed }
    }

    /// An earlier connection may have ended with any number of reads.
    fn start_at(&mut self, number: u64) {
        if std::mem::take(&mut self.may_jump) {
            self.used = self.used.max(number.saturating_sub(1));
        }
    }

    /// False if the number is out of order. The read then goes to the core, which says so.
    pub fn take_for_read(&mut self, number: u64) -> bool {
        self.start_at(number);
        let is_in_order = (1..=self.used.saturating_add(1)).contains(&number);
        if is_in_order {
            (self.used, self.has_new_reads) = (self.used.max(number), true);
        }
        is_in_order
    }

    /// The numbers to skip first, if reads have come since the last write. They can be none at all,
    /// if the reads were sent before.
    pub fn take_for_write(&mut self, number: u64) -> Option<RangeInclusive<u64>> {
        self.start_at(number);
        let skipped = self.logged.saturating_add(1)..=self.used;
        self.used = self.used.max(number);
        self.logged = self.used;
        (std::mem::take(&mut self.has_new_reads) || !skipped.is_empty()).then_some(skipped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_skips_the_numbers_of_reads_and_no_others() {
        let mut numbers = ReadNumbers::after(4, true);
        assert_eq!(numbers.take_for_write(5), None);
        assert_eq!([6, 7, 9, 0].map(|it| numbers.take_for_read(it)), [true, true, false, false]);
        assert_eq!(numbers.take_for_write(8), Some(6..=7));
        assert_eq!(numbers.take_for_write(10), None);
        assert_eq!(ReadNumbers::after(0, false).take_for_write(8), None);
    }

    #[test]
    fn a_resumed_session_skips_its_earlier_reads_and_keeps_repeated_ones_in_their_place() {
        assert_eq!(ReadNumbers::after(4, true).take_for_write(8), Some(5..=7));
        let mut numbers = ReadNumbers::after(4, true);
        assert!(numbers.take_for_read(3));
        assert!(numbers.take_for_write(4).is_some_and(|skipped| skipped.is_empty()));
    }
}
