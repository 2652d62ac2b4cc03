//! The VMs and the warm pools (VMs booted ahead of time), which one lock protects.

use std::collections::HashSet;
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
/// An older boot is never suspended, or a stream of launches could make it miss its deadlines.
const SUSPENDED_UNTIL: Duration = Duration::from_secs(10);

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

    /// Whether a client's VM is booting, or a client has just taken a warm one.
    pub(super) fn is_serving_a_launch(&self) -> bool {
        self.pools.is_paused() || self.vms.iter().any(|vm| !vm.is_ready() && vm.owner().is_some())
    }

    /// While a launch is served, suspends the warm guests that are booting, except each tenant's oldest.
    /// Resumes every other VM.
    pub(super) fn give_way_to_clients(&self) {
        let is_serving = self.is_serving_a_launch();
        let mut refilling = HashSet::new();
        for vm in &self.vms {
            let suspend = is_serving
                && !vm.is_ready()
                && vm.owner().is_none()
                && !refilling.insert(&vm.tenant.config.name)
                && vm.started.elapsed() < SUSPENDED_UNTIL;
            vm.is_suspended.send_if_modified(|it| std::mem::replace(it, suspend) != suspend);
        }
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

#[cfg(test)]
mod tests {
    use sealroom_identity::{Anchor, PrivateKey};
    use sealroom_qemu::Shape;

    use super::*;
    use crate::config::TenantConfig;
    use crate::tenant::Tenant;

    fn booting(tenant: &str, assignment: Assignment) -> Arc<Vm> {
        let key = PrivateKey::generate().unwrap().public().clone();
        let tenant = Tenant::new(TenantConfig {
            name: tenant.to_owned(),
            anchor: Anchor { domain: "a.test".parse().unwrap(), non_confidential: true, key },
            quota: Default::default(),
            max_stored_mib: 0,
            max_image_mib: 0,
            warm: 0,
            verifier: String::new(),
        });
        let shape = Shape { vcpus: 1, memory_mib: 512, disk_mib: 0 };
        Vm::new(tenant, Default::default(), shape, assignment)
    }

    #[test]
    fn further_boots_are_suspended_only_while_a_clients_vm_boots() {
        let owner = Owner { client: String::new(), request_id: String::new() };
        let unowned = ["a", "a", "b", "a"].map(|tenant| booting(tenant, Assignment::Retired));
        let mut table = Table { vms: unowned.into(), ..Table::default() };
        let suspended = |table: &Table| {
            table.give_way_to_clients();
            Vec::from_iter((0..table.vms.len()).filter(|it| *table.vms[*it].is_suspended.borrow()))
        };
        assert_eq!(suspended(&table), [0; 0]);
        table.vms.push(booting("a", Assignment::Client(owner.clone())));
        assert_eq!(suspended(&table), [1, 3]);
        *lock(&table.vms[1].assignment) = Assignment::Client(owner);
        Arc::get_mut(&mut table.vms[3]).unwrap().started -= SUSPENDED_UNTIL;
        assert_eq!(suspended(&table), [0; 0], "one was taken, and one has waited long enough");
        table.vms.push(booting("a", Assignment::Retired));
        assert_eq!(suspended(&table), [5]);
        [1, 4].into_iter().for_each(|it| table.vms[it].report.send_modify(|it| it.is_ready = true));
        assert_eq!(suspended(&table), [0; 0]);
    }
}
