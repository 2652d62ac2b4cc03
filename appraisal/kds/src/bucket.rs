//! A limit on how often the service is asked.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use crate::Rate;

/// Enforces a [`Rate`].
pub(crate) struct Bucket {
    rate: Rate,
    /// When the bucket will be full again.
    full_at: Mutex<Instant>,
}

impl Bucket {
    pub(crate) fn new(rate: Rate) -> Self {
        Self { rate, full_at: Mutex::new(Instant::now()) }
    }

    pub(crate) fn take(&self, now: Instant) -> bool {
        let mut full_at = self.full_at.lock().unwrap_or_else(PoisonError::into_inner);
        let debt = full_at.saturating_duration_since(now) + self.rate.interval;
        let allowed = debt <= self.rate.interval.saturating_mul(self.rate.burst);
        if allowed {
            *full_at = now + debt;
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_bucket_allows_its_burst_and_then_its_rate() {
        let bucket = Bucket::new(Rate { burst: 2, interval: HOUR });
        let start = Instant::now();
        let taken = [0, 0, 0, 1, 1, 9, 9, 9].map(|hours| bucket.take(start + HOUR * hours));
        assert_eq!(taken, [true, true, false, true, false, true, true, false]);
    }
}
