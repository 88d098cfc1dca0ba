//! The rule for "levels off".

use std::fmt;

/// The first quarter of a run is its warm-up. Comparing a median with a peak allows for the
/// sawtooth of snapshots and for a noisy machine, and still fails on steady growth.
pub struct Trend {
    early_peak: f64,
    late_median: f64,
    limit: f64,
}

impl Trend {
    /// Needs four samples or more.
    pub fn of(samples: &[f64], slack: f64) -> Self {
        let quarter = samples.len() / 4;
        let early_peak = samples[quarter..2 * quarter].iter().copied().fold(0.0, f64::max);
        let mut late = samples[samples.len() - quarter..].to_vec();
        late.sort_by(f64::total_cmp);
        Self { early_peak, late_median: late[quarter / 2], limit: early_peak * 1.1 + slack }
    }

    pub fn is_level(&self) -> bool {
        self.late_median <= self.limit
    }
}

impl fmt::Display for Trend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { early_peak, late_median, limit } = self;
        write!(
            f,
            "peak {early_peak:.2} in the second quarter, median {late_median:.2} in the last, \
             limit {limit:.2}: {}",
            if self.is_level() { "level" } else { "GROWING" }
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_level(sample: impl Fn(f64) -> f64) -> bool {
        Trend::of(&(0..40).map(|time| sample(time.into())).collect::<Vec<_>>(), 8.0).is_level()
    }

    #[test]
    fn a_warm_up_a_sawtooth_and_a_spike_are_level() {
        assert!(is_level(|time| 10.0 * time.min(10.0)));
        assert!(is_level(|time| 50.0 + 20.0 * (time % 3.0)));
        assert!(is_level(|time| if time == 38.0 { 500.0 } else { 50.0 }));
    }

    #[test]
    fn growth_is_not_level_even_under_a_sawtooth_or_when_it_starts_late() {
        assert!(!is_level(|time| 50.0 + time));
        assert!(!is_level(|time| 50.0 + 2.0 * time + 10.0 * (time % 3.0)));
        assert!(!is_level(|time| 50.0 + 3.0 * (time - 25.0).max(0.0)));
    }
}
