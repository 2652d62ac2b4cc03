//! Warm guests: enrolled, holding nothing, and waiting for a claim.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use sealroom_image::{Image, ImageId};
use sealroom_qemu::Shape;
use sealroom_util::Sha256Digest;

use super::vm::Holder;
use super::{Launch, Owner, Table, Vm, Vms};
use crate::config::Tenant;
use crate::lock;

const INTERVAL: Duration = Duration::from_millis(250);
/// A boot would take the processor from the command that a client has just started.
const REFILL_DELAY: Duration = Duration::from_secs(1);
/// A verifier gives a guest 600 s to be claimed. Its successor boots before that.
const SUCCEEDED_AT: Duration = Duration::from_secs(500);
const RETIRED_AT: Duration = Duration::from_secs(540);
const MAX_IDLE: Duration = Duration::from_secs(24 * 3600);
const MAX_POOLS_PER_TENANT: usize = 64;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    tenant: String,
    document: Sha256Digest,
    shape: Shape,
}

/// All that a guest was started from. One of another vintage is out of date.
#[derive(Clone, PartialEq)]
pub(super) struct Vintage {
    key: Key,
    workload_version: u32,
    image: ImageId,
    /// An operator may have put a file back, under the same ID.
    image_changed: Option<SystemTime>,
}

impl Vintage {
    fn of(launch: &Launch) -> Self {
        let Launch { tenant, image, shape, document, workload_version } = launch;
        let changed = image
            .files()
            .filter_map(|(name, ..)| image.folder().join(name).metadata().ok()?.modified().ok());
        let key = Key {
            tenant: tenant.name.clone(),
            document: Sha256Digest::of(document),
            shape: *shape,
        };
        Self {
            key,
            workload_version: *workload_version,
            image: image.id(),
            image_changed: changed.max(),
        }
    }
}

struct Pool {
    launch: Launch,
    vintage: Vintage,
    used: Instant,
}

#[derive(Default)]
pub(super) struct Pools {
    pools: HashMap<Key, Pool>,
    paused: Option<Instant>,
}

impl Pools {
    pub(super) fn pause(&mut self) {
        self.paused = Some(Instant::now());
    }

    pub(super) fn note_use(&mut self, launch: Launch) {
        if launch.workload_version == 0 || launch.tenant.warm == 0 {
            return;
        }
        let (vintage, tenant) = (Vintage::of(&launch), launch.tenant.name.clone());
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

    fn retire_outdated(&self) {
        for vm in &self.vms {
            let Holder::Pool(vintage) = lock(&vm.holder).clone() else { continue };
            if vm.started.elapsed() > RETIRED_AT
                || self.pools.pools.get(&vintage.key).is_none_or(|pool| pool.vintage != vintage)
            {
                vm.retire();
            }
        }
    }

    fn is_short(&self, pool: &Pool) -> bool {
        let holder = Holder::Pool(pool.vintage.clone());
        let fresh = self
            .vms
            .iter()
            .filter(|vm| *lock(&vm.holder) == holder && vm.started.elapsed() < SUCCEEDED_AT);
        pool.used.elapsed() > REFILL_DELAY && fresh.count() < pool.launch.tenant.warm.into()
    }
}

impl Vms {
    /// The workload with this launch document has a new version, which launches `image` if any.
    pub(crate) fn renew_pools(
        &self,
        tenant: &Tenant,
        document: &[u8],
        workload_version: u32,
        image: Option<&Image>,
    ) {
        let mut table = lock(&self.table);
        table.pools.pools.retain(|key, pool| {
            if key.tenant != tenant.name || pool.launch.document != document {
                return true;
            }
            let Some(image) = image else { return false };
            pool.launch = Launch { image: image.clone(), workload_version, ..pool.launch.clone() };
            pool.vintage = Vintage::of(&pool.launch);
            true
        });
        table.retire_outdated();
    }

    pub(crate) async fn tend_pools(self: Arc<Self>) -> Infallible {
        loop {
            tokio::time::sleep(INTERVAL).await;
            self.tend();
        }
    }

    fn tend(self: &Arc<Self>) {
        let (is_open, mut table) = (matches!(self.is_draining(), Ok(false)), lock(&self.table));
        table.pools.pools.retain(|_, pool| is_open && pool.used.elapsed() < MAX_IDLE);
        table.retire_outdated();
        // A tenant's pools boot one guest at a time, so that they never crowd out clients' own launches.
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
            table.is_short(pool)
                && !is_booting(&pool.launch.tenant)
                && self.admit(table.vms.iter(), &pool.launch).is_ok()
        });
        if let Some(pool) = short.max_by_key(|pool| pool.used) {
            let (launch, vintage) = (pool.launch.clone(), pool.vintage.clone());
            if let Err(status) = self.start(&mut table, &launch, Holder::Pool(vintage.clone())) {
                tracing::warn!(cause = status.message(), "cannot start a warm guest");
                table.pools.pools.remove(&vintage.key);
            }
        }
    }
}
