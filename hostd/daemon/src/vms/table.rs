//! The VMs and the warm pools, which one lock protects.

use std::sync::Arc;
use std::time::Duration;

use super::launch::{Launch, Vintage};
use super::pools::{Pool, Pools};
use super::vm::{Holder, Owner, Vm};
use crate::sync::lock;

/// A boot would take the processor from the command that a client has just started.
pub(super) const REFILL_DELAY: Duration = Duration::from_secs(1);
/// A verifier gives a guest 600 s to be claimed. Its successor boots before that.
const SUCCEEDED_AT: Duration = Duration::from_secs(500);
const RETIRED_AT: Duration = Duration::from_secs(540);

#[derive(Default)]
pub(super) struct Table {
    /// Oldest first.
    pub(super) vms: Vec<Arc<Vm>>,
    pub(super) pools: Pools,
}

impl Table {
    /// The oldest of the right vintage. One that still boots is further along than a new one.
    pub(super) fn take_warm(&mut self, launch: &Launch, owner: &Owner) -> Option<Arc<Vm>> {
        let wanted = Holder::Pool(Vintage::of(launch));
        let vm = self
            .vms
            .iter()
            .find(|vm| *lock(&vm.holder) == wanted && vm.started.elapsed() < RETIRED_AT)?;
        *lock(&vm.holder) = Holder::Client(owner.clone());
        self.pools.pause();
        Some(Arc::clone(vm))
    }

    pub(super) fn retire_outdated(&self) {
        for vm in &self.vms {
            let Holder::Pool(vintage) = lock(&vm.holder).clone() else { continue };
            if vm.started.elapsed() > RETIRED_AT
                || self.pools.pools.get(&vintage.key).is_none_or(|pool| pool.vintage != vintage)
            {
                vm.retire();
            }
        }
    }

    pub(super) fn is_short(&self, pool: &Pool) -> bool {
        let holder = Holder::Pool(pool.vintage.clone());
        let fresh = self
            .vms
            .iter()
            .filter(|vm| *lock(&vm.holder) == holder && vm.started.elapsed() < SUCCEEDED_AT);
        pool.used.elapsed() > REFILL_DELAY && fresh.count() < pool.launch.tenant.config.warm.into()
    }
}

