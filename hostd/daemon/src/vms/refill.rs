//! Keeping the warm pools (VMs booted ahead of time) full and up to date.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use sealroom_image::Image;

use super::launch::{Launch, Revision};
use super::registry::Vms;
use super::table::REFILL_DELAY;
use super::vm::Assignment;
use crate::sync::lock;
use crate::tenant::Tenant;

const INTERVAL: Duration = Duration::from_millis(250);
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
        // A tenant's pools boot one guest at a time, so that they never crowd out clients' own
        // launches.
        let is_booting = |tenant| {
            table
                .vms
                .iter()
                .any(|vm| Arc::ptr_eq(&vm.tenant, tenant) && vm.owner().is_none() && !vm.is_ready())
        };
        if table.pools.paused.is_some_and(|since| since.elapsed() < REFILL_DELAY) {
            return;
        }
        let short = table.pools.pools.values().filter(|pool| {
            table.needs_refill(pool)
                && !is_booting(&pool.launch.tenant)
                && self.admit(table.vms.iter(), &pool.launch).is_ok()
        });
        if let Some(pool) = short.max_by_key(|pool| pool.used) {
            let launch = pool.launch.clone();
            let revision = pool.revision.clone();
            if let Err(status) = self.start(&mut table, &launch, Assignment::Pool(revision.clone()))
            {
                tracing::warn!(cause = status.message(), "cannot start a warm guest");
                table.pools.pools.remove(&revision.key);
            }
        }
    }
}
