//! Warm guests: enrolled, holding nothing, and waiting for a claim.

use std::collections::HashMap;
use std::time::Instant;

use super::launch::{Key, Launch, Vintage};
use super::vm::{Holder, Vm};
use crate::sync::lock;

const MAX_POOLS_PER_TENANT: usize = 64;

pub(super) struct Pool {
    pub(super) launch: Launch,
    pub(super) vintage: Vintage,
    pub(super) used: Instant,
}

#[derive(Default)]
pub(super) struct Pools {
    pub(super) pools: HashMap<Key, Pool>,
    pub(super) paused: Option<Instant>,
}

impl Pools {
    pub(super) fn pause(&mut self) {
        self.paused = Some(Instant::now());
    }

    pub(super) fn note_use(&mut self, launch: Launch) {
        if launch.workload_version == 0 || launch.tenant.config.warm == 0 {
            return;
        }
        let (vintage, tenant) = (Vintage::of(&launch), launch.tenant.config.name.clone());
        self.pools.insert(vintage.key.clone(), Pool { launch, vintage, used: Instant::now() });
        let own: Vec<_> = self.pools.iter().filter(|(key, _)| key.tenant == tenant).collect();
        if own.len() > MAX_POOLS_PER_TENANT
            && let Some(stalest) =
                own.into_iter().min_by_key(|(_, pool)| pool.used).map(|(key, _)| key.clone())
        {
            self.pools.remove(&stalest);
        }
    }

    /// A guest that stopped by itself is not started again until a client's launch succeeds.
    pub(super) fn note_end(&mut self, vm: &Vm) {
        if let Holder::Pool(vintage) = &*lock(&vm.holder) {
            self.pools.retain(|_, pool| pool.vintage != *vintage);
        }
    }
}

