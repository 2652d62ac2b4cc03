//! Keeping the warm pools (VMs booted ahead of time) full and up to date.

use std::cell::LazyCell;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use sealroom_image::Image;

use super::cores;
use super::launch::{Launch, Revision};
use super::registry::Vms;
use super::table::Table;
use super::vm::Assignment;
use crate::sync::lock;
use crate::tenant::Tenant;

const INTERVAL: Duration = Duration::from_millis(100);
const MAX_IDLE: Duration = Duration::from_secs(24 * 3600);

impl Vms {
    /// The workload with this launch document (which names the trust domain and the workload) has a
    /// new version. Its pools switch to `image`, or are dropped if there is none.
    pub(crate) fn renew_pools(
        &self,
        tenant: &Tenant,
        document: &[u8],
        workload_version: u32,
        image: Option<&Image>,
    ) {
        let mut table = lock(&self.table);
        table.pools.pools.retain(|key, pool| {
            if key.tenant != tenant.config.name || pool.launch.document != document {
                return true;
            }
            let Some(image) = image else { return false };
            pool.launch = Launch { image: image.clone(), workload_version, ..pool.launch.clone() };
            pool.revision = Revision::of(&pool.launch);
            true
        });
        table.retire_outdated();
    }

    pub(crate) async fn maintain_pools(self: Arc<Self>) -> Infallible {
        loop {
            tokio::time::sleep(INTERVAL).await;
            self.maintain_pools_once();
        }
    }

    fn maintain_pools_once(self: &Arc<Self>) {
        let is_open = matches!(self.is_draining(), Ok(false));
        let mut table = lock(&self.table);
        table.pools.pools.retain(|_, pool| is_open && pool.used.elapsed() < MAX_IDLE);
        table.retire_outdated();
        table.give_way_to_clients();
        while !table.pools.is_paused()
            && let Some((launch, revision)) = self.next_refill(&table)
        {
            if let Err(status) = self.start(&mut table, &launch, Assignment::Pool(revision.clone()))
            {
                tracing::warn!(cause = status.message(), "cannot start a warm guest");
                table.pools.pools.remove(&revision.key);
            }
        }
    }

    /// A tenant may always boot one warm guest, so that a busy host fills its pools too. More need idle cores.
    fn next_refill(&self, table: &Table) -> Option<(Launch, Revision)> {
        let booting = || table.vms.iter().filter(|vm| !vm.is_ready());
        let has_idle_core =
            LazyCell::new(|| !table.is_serving_a_launch() && cores::idle(booting().count()) > 0);
        let is_refilling =
            |tenant| booting().any(|vm| Arc::ptr_eq(&vm.tenant, tenant) && vm.owner().is_none());
        let short = table.pools.pools.values().filter(|pool| {
            table.needs_refill(pool)
                && self.admit(table.vms.iter(), &pool.launch).is_ok()
                && (!is_refilling(&pool.launch.tenant) || *has_idle_core)
        });
        short.max_by_key(|pool| pool.used).map(|pool| (pool.launch.clone(), pool.revision.clone()))
    }
}
