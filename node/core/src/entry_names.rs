//! The names under which the entries of native locks appear as znodes.
//!
//! Each has its number twice, which suits both recipes that can share a queue with it. A queue is
//! ordered by number and not by name, so the number may outgrow ten digits.

use std::ops::RangeInclusive;

use quorlock_proto::Path;

const START: &str = "native-lock-";
const MIDDLE: &str = "__lock__";
const DIGITS: u32 = 10;

pub(crate) fn name(number: u64) -> String {
    format!("{START}{number:010}{MIDDLE}{number:010}")
}

pub(crate) fn path(lock: &Path, number: u64) -> Path {
    lock.child(&name(number)).expect("the name is valid")
}

/// The length of [`name`].
pub(crate) fn length(number: u64) -> usize {
    let digits = if number < 10u64.pow(DIGITS) { DIGITS } else { number.ilog10() + 1 };
    START.len() + MIDDLE.len() + 2 * digits as usize
}

/// The number whose name this is, if any.
pub(crate) fn number(text: &str) -> Option<u64> {
    let (digits, _) = text.strip_prefix(START)?.split_once(MIDDLE)?;
    digits.parse().ok().filter(|number| name(*number) == text)
}

/// The numbers whose names sort after `text`. Within each range, names sort as numbers do.
pub(crate) fn after(text: &str, highest: u64) -> impl Iterator<Item = RangeInclusive<u64>> {
    let last_with = |digits| 10u64.checked_pow(digits).map_or(u64::MAX, |next| next - 1);
    let first_with = move |digits| if digits == DIGITS { 0 } else { last_with(digits - 1) + 1 };
    let ranges = (DIGITS..=20).map(move |digits| (first_with(digits), last_with(digits)));
    ranges.take_while(move |(first, _)| *first <= highest).filter_map(move |(first, last)| {
        Some(lowest_that(first..=last, |number| *name(number) > *text)?..=last)
    })
}

/// The lowest of `numbers` that `passes`, given that all above it pass too.
pub(crate) fn lowest_that(
    numbers: RangeInclusive<u64>,
    passes: impl Fn(u64) -> bool,
) -> Option<u64> {
    let (mut low, mut high) = numbers.into_inner();
    while low < high {
        let middle = low.midpoint(high);
        if passes(middle) { high = middle } else { low = middle + 1 }
    }
    passes(low).then_some(low)
}
