//! Timeouts and limits for lookups at AMD's key service.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

/// The timeouts and rate limits of a [`crate::KeyService`].
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Limits {
    /// The timeout for resolving the host, and again for connecting to it.
    pub connect: Duration,
    /// The timeout for one request, from start to last byte.
    pub request: Duration,
    /// The timeout for all the lookups of one report, retries included.
    pub lookup: Duration,
    /// The first wait after a 429 or a 503 without `Retry-After`. Each further one doubles.
    pub back_off: Duration,
    /// How long an outcome is reused, whether answer or failure.
    pub remember: Duration,
    /// The age at which a cached CRL is asked for again, though still in date.
    pub crl_age: Duration,
    /// The number of cached files of one product past which fetched VCEKs are not kept.
    pub cached_files: usize,
    /// How often VCEKs may be asked for. Set it if unauthenticated clients choose the chip IDs.
    pub rate: Option<Rate>,
}

/// A token bucket.
#[derive(Debug, Clone, Copy)]
pub struct Rate {
    /// How many lookups may come at once. 0 counts as 1.
    pub burst: u32,
    /// The time after which one more lookup is allowed. Zero means no limit.
    pub interval: Duration,
}

impl Rate {
    pub(crate) fn limiter(self) -> Option<DefaultDirectRateLimiter> {
        let burst = NonZeroU32::new(self.burst).unwrap_or(NonZeroU32::MIN);
        Some(RateLimiter::direct(Quota::with_period(self.interval)?.allow_burst(burst)))
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connect: Duration::from_secs(3),
            request: Duration::from_secs(10),
            lookup: Duration::from_secs(40),
            // AMD is said to allow one identical request in ten seconds.
            back_off: Duration::from_secs(10),
            remember: Duration::from_secs(30),
            crl_age: Duration::from_secs(24 * 3600),
            cached_files: 10_000,
            rate: None,
        }
    }
}
