//! The VMs and the warm pools (VMs booted ahead of time), which one lock protects.

use std::sync::Arc;
use std::time::Duration;

use super::launch::{Launch, Revision};
use super::pools::{Pool, Pools};
use super::vm::{Assignment, Owner, Vm};
use crate::sync::lock;

/// The wait before a pool is refilled, so that a boot does not compete with a client's first command.
pub(super) const REFILL_DELAY: Duration = Duration::from_secs(1);
/// A verifier gives a guest 600 s to be claimed (taken by a client). Its replacement boots before that.
const REPLACED_AT: Duration = Duration::from_secs(500);
const RETIRED_AT: Duration = Duration::from_secs(540);

#[derive(Default)]
pub(super) struct Table {
    /// Oldest first.
    pub(super) vms: Vec<Arc<Vm>>,
    pub(super) pools: Pools,
}

impl Table {
    /// Assigns the oldest matching warm guest to `owner`. Even one that is still booting will be
    /// ready sooner than a new VM.
    pub(super) fn take_warm(&mut self, launch: &Launch, owner: &Owner) -> Option<Arc<Vm>> {
        let wanted = Assignment::Pool(Revision::of(launch));
        let vm = self
            .vms
            .iter()
            .find(|vm| *lock(&vm.assignment) == wanted && vm.started.elapsed() < RETIRED_AT)?;
        *lock(&vm.assignment) = Assignment::Client(owner.clone());
        self.pools.pause();
        Some(Arc::clone(vm))
    }

    pub(super) fn retire_outdated(&self) {
        for vm in &self.vms {
            let Assignment::Pool(revision) = lock(&vm.assignment).clone() else { continue };
            if vm.started.elapsed() > RETIRED_AT
                || self.pools.pools.get(&revision.key).is_none_or(|pool| pool.revision != revision)
            {
                vm.retire();
            }
        }
    }

    pub(super) fn needs_refill(&self, pool: &Pool) -> bool {
        let assignment = Assignment::Pool(pool.revision.clone());
        let fresh = self
            .vms
            .iter()
            .filter(|vm| *lock(&vm.assignment) == assignment && vm.started.elapsed() < REPLACED_AT);
        pool.used.elapsed() > REFILL_DELAY && fresh.count() < pool.launch.tenant.config.warm.into()
    }
}
