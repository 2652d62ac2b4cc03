//! The VMs of this host, and who gets one.

mod adoption;
mod capacity;
mod keepers;
mod pools;
mod vm;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sealroom_identity::SandboxId;
use sealroom_image::Image;
use sealroom_proto::v1::LaunchResponse;
use sealroom_qemu::Shape;
use tonic::Status;

pub(crate) use self::capacity::Amounts;
use self::keepers::Keepers;
use self::pools::Pools;
use self::vm::Holder;
pub(crate) use self::vm::{Owner, Vm};
use crate::backend::Settings;
use crate::billing::Ledger;
use crate::config::Tenant;
use crate::lock;
use crate::peers::PeerHosts;

/// While this file exists in hostd's folder, the host takes no new sandbox.
pub(crate) const DRAINING: &str = "draining";
pub(crate) const FOLDER: &str = "vms";
/// Clients wait 30 s longer than one guest may take to enrol.
const SECOND_TRY_WITHIN: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub(crate) struct Launch {
    pub(crate) tenant: Arc<Tenant>,
    pub(crate) image: Image,
    pub(crate) shape: Shape,
    pub(crate) document: Vec<u8>,
    /// 0 if it must start cold.
    pub(crate) workload_version: u32,
}

pub(crate) struct Vms {
    pub(crate) peer_hosts: PeerHosts,
    pub(crate) ledger: Ledger,
    pub(crate) limits: Amounts,
    folder: PathBuf,
    keepers: Keepers,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    /// Oldest first.
    vms: Vec<Arc<Vm>>,
    pools: Pools,
}

enum Found {
    Repeat(Arc<Vm>),
    Warm(Arc<Vm>),
    Cold(Arc<Vm>),
    /// There is room once this warm guest has gone.
    Behind(Arc<Vm>),
}

impl Vms {
    /// Takes over the VMs that an earlier hostd left in `folder`, and clears away those that have ended.
    pub(crate) async fn open(
        folder: PathBuf,
        backend: Settings,
        limits: Amounts,
        tenants: &[Arc<Tenant>],
        peer_hosts: PeerHosts,
    ) -> anyhow::Result<Arc<Self>> {
        let (keepers, ledger) =
            (Keepers::new(folder.join(FOLDER), backend)?, Ledger::open(folder.join("usage.json"))?);
        let vms =
            Arc::new(Self { peer_hosts, ledger, limits, folder, keepers, table: Mutex::default() });
        vms.adopt(tenants).await?;
        vms.ledger.keep_only(&vms.all().iter().map(|vm| vm.name.as_str()).collect());
        Ok(vms)
    }

    /// Returns when the guest has enrolled or stopped. Without a request ID, dropping the future stops the VM.
    pub(crate) async fn launch(
        self: &Arc<Self>,
        launch: Launch,
        owner: Owner,
    ) -> Result<LaunchResponse, Status> {
        let (began, mut is_first_try) = (Instant::now(), true);
        loop {
            let (outcome, vm) = match self.find(&launch, &owner, is_first_try)? {
                Found::Behind(vm) => {
                    vm.stop().await;
                    continue;
                }
                Found::Cold(vm) => return self.deliver(vm, launch, owner).await,
                Found::Repeat(vm) => (Ok(vm.launched().await), vm),
                Found::Warm(vm) => {
                    let outcome =
                        self.deliver(Arc::clone(&vm), launch.clone(), owner.clone()).await;
                    (outcome.map(|response| LaunchResponse { warm: true, ..response }), vm)
                }
            };
            // It may have been dying when it was found. A lasting fault shows again in a cold one.
            let has_failed = !outcome.as_ref().is_ok_and(|response| response.stopped.is_none());
            if !(has_failed && is_first_try && began.elapsed() < SECOND_TRY_WITHIN) {
                return outcome;
            }
            vm.stop().await;
            is_first_try = false;
        }
    }

    async fn deliver(
        self: &Arc<Self>,
        vm: Arc<Vm>,
        launch: Launch,
        owner: Owner,
    ) -> Result<LaunchResponse, Status> {
        let stop_if_abandoned = owner.request_id.is_empty().then(|| vm.stop.clone().drop_guard());
        // In a task, since a call with a request ID may be dropped and its VM must stay.
        let vms = Arc::clone(self);
        let launched = tokio::spawn(async move {
            let response = vm.launched().await;
            if response.stopped.is_none() {
                vm.hand_over(owner).inspect_err(|_| vm.stop.cancel())?;
                lock(&vms.table).pools.note_use(launch);
            }
            std::io::Result::Ok(response)
        });
        let response = launched.await.map_err(std::io::Error::from)??;
        stop_if_abandoned.map(|guard| guard.disarm());
        Ok(response)
    }

    fn find(
        self: &Arc<Self>,
        launch: &Launch,
        owner: &Owner,
        may_be_warm: bool,
    ) -> Result<Found, Status> {
        let mut table = lock(&self.table);
        let is_repeat = |vm: &&Arc<Vm>| {
            Arc::ptr_eq(&vm.tenant, &launch.tenant)
                && !vm.stop.is_cancelled()
                && vm.owner().as_ref() == Some(owner)
        };
        if !owner.request_id.is_empty()
            && let Some(vm) = table.vms.iter().find(is_repeat)
        {
            return Ok(Found::Repeat(Arc::clone(vm)));
        }
        if self.is_draining()? {
            return Err(Status::unavailable("this host is draining, and takes no new sandbox"));
        }
        if may_be_warm && let Some(vm) = table.take_warm(launch, owner) {
            return Ok(Found::Warm(vm));
        }
        // Warm guests never stand in a client's way.
        self.admit(table.vms.iter().filter(|vm| vm.owner().is_some()), launch)?;
        if let Err(full) = self.admit(table.vms.iter(), launch) {
            let spare = table
                .vms
                .iter()
                .filter(|vm| vm.owner().is_none())
                .min_by_key(|vm| !Arc::ptr_eq(&vm.tenant, &launch.tenant));
            let spare = Arc::clone(spare.ok_or(full)?);
            spare.retire();
            table.pools.pause();
            return Ok(Found::Behind(spare));
        }
        self.start(&mut table, launch, Holder::Client(owner.clone())).map(Found::Cold)
    }

    fn admit<'a>(
        &self,
        beside: impl Iterator<Item = &'a Arc<Vm>> + Clone,
        launch: &Launch,
    ) -> Result<(), Status> {
        let own = beside.clone().filter(|vm| Arc::ptr_eq(&vm.tenant, &launch.tenant));
        launch.tenant.quota.admit(
            "this tenant's quota",
            Amounts::of(own.map(|vm| vm.shape)),
            launch.shape,
        )?;
        self.limits.admit("this host", Amounts::of(beside.map(|vm| vm.shape)), launch.shape)
    }

    pub(crate) fn is_draining(&self) -> std::io::Result<bool> {
        self.folder.join(DRAINING).try_exists()
    }

    pub(crate) fn get(&self, id: SandboxId) -> Option<Arc<Vm>> {
        lock(&self.table).vms.iter().find(|vm| vm.id.get() == Some(&id)).cloned()
    }

    /// The tenant of the VM with this name, once a client has it.
    pub(crate) fn tenant_of(&self, name: &str) -> Option<Arc<Tenant>> {
        let table = lock(&self.table);
        table
            .vms
            .iter()
            .find(|vm| vm.name == name && vm.owner().is_some())
            .map(|vm| Arc::clone(&vm.tenant))
    }

    fn all(&self) -> Vec<Arc<Vm>> {
        lock(&self.table).vms.clone()
    }

    /// What a tenant's clients hold, and what its warm guests do once they are ready.
    pub(crate) fn in_use(&self, tenant: &Arc<Tenant>) -> [Amounts; 2] {
        let own = self.all().into_iter().filter(|vm| Arc::ptr_eq(&vm.tenant, tenant));
        let (held, warm): (Vec<_>, _) = own
            .filter(|vm| vm.owner().is_some() || vm.is_warm())
            .partition(|vm| vm.owner().is_some());
        [held, warm].map(|vms| Amounts::of(vms.iter().map(|vm| vm.shape)))
    }

    pub(crate) async fn stop_all(&self) {
        let vms = self.all();
        vms.iter().for_each(|vm| vm.stop.cancel());
        for vm in vms {
            vm.stop().await;
        }
    }
}
