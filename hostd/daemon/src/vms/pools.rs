//! Pools of warm guests, which have booted and attested to the verifier, hold no secret yet, and
//! wait for a client to take them.

use std::collections::HashMap;
use std::time::Instant;

use super::launch::{Launch, PoolKey, Revision};
use super::table::REFILL_DELAY;
use super::vm::{Assignment, Vm};
use crate::sync::lock;

const MAX_POOLS_PER_TENANT: usize = 64;

pub(super) struct Pool {
    pub(super) launch: Launch,
    pub(super) revision: Revision,
    pub(super) used: Instant,
}

#[derive(Default)]
pub(super) struct Pools {
    pub(super) pools: HashMap<PoolKey, Pool>,
    paused: Option<Instant>,
}

impl Pools {
    pub(super) fn pause(&mut self) {
        self.paused = Some(Instant::now());
    }

    pub(super) fn is_paused(&self) -> bool {
        self.paused.is_some_and(|since| since.elapsed() < REFILL_DELAY)
    }

    pub(super) fn note_use(&mut self, launch: Launch) {
        if launch.workload_version == 0 || launch.tenant.config.warm == 0 {
            return;
        }
        let revision = Revision::of(&launch);
        let tenant = launch.tenant.config.name.clone();
        self.pools.insert(revision.key.clone(), Pool { launch, revision, used: Instant::now() });
        let own: Vec<_> = self.pools.iter().filter(|(key, _)| key.tenant == tenant).collect();
        if own.len() > MAX_POOLS_PER_TENANT
            && let Some(stalest) =
                own.into_iter().min_by_key(|(_, pool)| pool.used).map(|(key, _)| key.clone())
        {
            self.pools.remove(&stalest);
        }
    }

    /// If a warm guest stopped by itself, its pool is dropped until a client's launch succeeds.
    pub(super) fn note_end(&mut self, vm: &Vm) {
        if let Assignment::Pool(revision) = &*lock(&vm.assignment) {
            self.pools.retain(|_, pool| pool.revision != *revision);
        }
    }
}
