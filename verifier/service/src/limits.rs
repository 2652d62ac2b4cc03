//! Rate limits, on `governor`, and concurrency limits, on semaphores. Each replica counts separately.

use std::collections::HashMap;
use std::hash::Hash;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, PoisonError};

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use sealroom_appraisal::ChipId;
use sealroom_identity::SandboxId;
use sealroom_util::Sha256Digest;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::config;
use crate::error::Error;

const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(5).expect("five");
const MAX_FETCHES: usize = 64;
const MAX_LIST_FETCHES_PER_WORKLOAD: usize = 8;

pub(crate) struct Limits {
    pub(crate) connections: RateLimit<IpAddr>,
    /// By the ID of a client's key, or the digest of a sandbox's.
    pub(crate) calls: RateLimit<Sha256Digest>,
    refusals: DefaultKeyedRateLimiter<Refused>,
    /// Fetches of other domains' credential status lists. Each occupies a worker thread, and a slow
    /// federated domain must not take them all.
    pub(crate) status_fetches: Semaphore,
    /// Fetches of other domains' lists of running sandboxes. Any workload with a peer of another
    /// domain can cause these at will, so they have their own limit.
    pub(crate) list_fetches: Semaphore,
    /// Each workload's share of `list_fetches`, by the digest of its name.
    pub(crate) list_fetches_of: KeyedSemaphore,
}

/// The key of the rate limit on recorded refusals. Each record costs a write, and no party may use
/// up another's allowance.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Refused {
    Client(Sha256Digest),
    RequestOf(SandboxId),
    /// A peer that this sandbox was refused. Whoever has seen a credential can cause these.
    PeerOf(SandboxId),
    Guest(SandboxId),
    /// A guest on this chip that failed its handshake.
    GuestOn(ChipId),
    /// A report from this chip that was made for another connection.
    ReplayOf(ChipId),
}

pub(crate) struct RateLimit<K: Hash + Eq + Clone> {
    what: &'static str,
    per_second: NonZeroU32,
    limiter: DefaultKeyedRateLimiter<K>,
}

impl Limits {
    pub(crate) fn new(config: &config::Limits) -> Self {
        Self {
            connections: RateLimit::new("connections", config.connections_per_second),
            calls: RateLimit::new("calls", config.calls_per_second),
            refusals: RateLimiter::keyed(Quota::per_minute(config.recorded_refusals_per_minute)),
            status_fetches: Semaphore::new(MAX_FETCHES),
            list_fetches: Semaphore::new(MAX_FETCHES),
            list_fetches_of: KeyedSemaphore::new(MAX_LIST_FETCHES_PER_WORKLOAD),
        }
    }

    pub(crate) fn may_record(&self, refused: Refused) -> bool {
        self.refusals.check_key(&refused).is_ok()
    }

    /// Frees the state of keys that have been idle.
    pub(crate) fn sweep(&self) {
        self.connections.limiter.retain_recent();
        self.calls.limiter.retain_recent();
        self.refusals.retain_recent();
    }
}

impl<K: Hash + Eq + Clone> RateLimit<K> {
    fn new(what: &'static str, per_second: NonZeroU32) -> Self {
        let quota =
            Quota::per_second(per_second).allow_burst(per_second.saturating_mul(BURST_SECONDS));
        Self { what, per_second, limiter: RateLimiter::keyed(quota) }
    }

    pub(crate) fn take(&self, key: &K) -> Result<(), Error> {
        let Self { what, per_second, limiter } = self;
        limiter.check_key(key).map_err(|_| {
            Error::Busy(format!("more than {per_second} {what} a second; try again shortly"))
        })
    }
}

/// A separate semaphore for each key, so that one key cannot use up a shared resource.
pub(crate) struct KeyedSemaphore {
    permits_per_key: usize,
    semaphores: Mutex<HashMap<Sha256Digest, Arc<Semaphore>>>,
}

impl KeyedSemaphore {
    pub(crate) fn new(permits_per_key: usize) -> Self {
        Self { permits_per_key, semaphores: Mutex::default() }
    }

    pub(crate) fn try_acquire(&self, key: Sha256Digest) -> Option<OwnedSemaphorePermit> {
        let mut semaphores = self.semaphores.lock().unwrap_or_else(PoisonError::into_inner);
        let semaphore =
            semaphores.entry(key).or_insert_with(|| Arc::new(Semaphore::new(self.permits_per_key)));
        Arc::clone(semaphore).try_acquire_owned().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_key_cannot_take_every_permit() {
        let semaphore = KeyedSemaphore::new(4);
        let key = Sha256Digest::of(b"greedy");
        let mut permits: Vec<_> =
            std::iter::from_fn(|| semaphore.try_acquire(key)).take(8).collect();
        assert_eq!(permits.len(), 4);
        assert!(semaphore.try_acquire(Sha256Digest::of(b"other")).is_some());
        permits.pop();
        assert!(semaphore.try_acquire(key).is_some());
    }
}
