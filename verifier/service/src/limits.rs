//! Limits on rates, and on slow work. Each counts for one replica.

use std::hash::Hash;
use std::net::IpAddr;
use std::num::NonZeroU32;

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use sealroom_appraisal::ChipId;
use sealroom_identity::SandboxId;
use sealroom_util::Sha256Digest;
use tokio::sync::Semaphore;

use crate::config;
use crate::error::Error;
use crate::places::Places;

const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(5).expect("five");
const MAX_FETCHES: usize = 64;
const MAX_LIST_FETCHES_PER_WORKLOAD: usize = 8;

pub(crate) struct Limits {
    pub(crate) connections: Limit<IpAddr>,
    /// By the ID of a client's key, or the digest of a sandbox's.
    pub(crate) calls: Limit<Sha256Digest>,
    refusals: DefaultKeyedRateLimiter<Refused>,
    /// Each holds a worker, and a slow partner must not take them all.
    pub(crate) status_fetches: Semaphore,
    /// Any workload with a peer of another domain can cause these at will, so they count apart.
    pub(crate) list_fetches: Semaphore,
    /// By the digest of the workload's name.
    pub(crate) list_fetches_of: Places<MAX_LIST_FETCHES_PER_WORKLOAD>,
}

/// Whose refusals share a budget. Each costs a write, and nobody may use up another's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Refused {
    Client(Sha256Digest),
    RequestOf(SandboxId),
    /// Whoever has seen a credential can cause these.
    PeerOf(SandboxId),
    Guest(SandboxId),
    GuestOn(ChipId),
    ReplayOf(ChipId),
}

pub(crate) struct Limit<K: Hash + Eq + Clone> {
    what: &'static str,
    per_second: NonZeroU32,
    limiter: DefaultKeyedRateLimiter<K>,
}

impl Limits {
    pub(crate) fn new(config: &config::Limits) -> Self {
        Self {
            connections: Limit::new("connections", config.connections_per_second),
            calls: Limit::new("calls", config.calls_per_second),
            refusals: RateLimiter::keyed(Quota::per_minute(config.recorded_refusals_per_minute)),
            status_fetches: Semaphore::new(MAX_FETCHES),
            list_fetches: Semaphore::new(MAX_FETCHES),
            list_fetches_of: Places::default(),
        }
    }

    pub(crate) fn may_record(&self, refused: Refused) -> bool {
        self.refusals.check_key(&refused).is_ok()
    }

    /// Forgets those that have been quiet.
    pub(crate) fn sweep(&self) {
        self.connections.limiter.retain_recent();
        self.calls.limiter.retain_recent();
        self.refusals.retain_recent();
    }
}

impl<K: Hash + Eq + Clone> Limit<K> {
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
