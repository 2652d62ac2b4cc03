//! The VMs of this host, each tracked from its start to its end.
//!
//! Each VM runs under its own supervisor process. A warm guest is one that was booted ahead of
//! time, and that no client has yet.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use sealroom_identity::SandboxId;
use sealroom_util::Printable;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tonic::Status;

use super::launch::Launch;
use super::supervisors::{PREFIX, Supervisors};
use super::table::Table;
use super::vm::{Assignment, Vm};
use crate::backend::Settings;
use crate::billing::Ledger;
use crate::capacity::Amounts;
use crate::supervisor::protocol::{End, KEEP_RUNNING, RESUME, Report, STOP, SUSPEND};
use crate::sync::lock;
use crate::tenant::Tenant;

/// While this file exists in hostd's folder, the host takes no new sandbox.
pub(crate) const DRAINING: &str = "draining";
pub(crate) const FOLDER: &str = "vms";
pub(crate) struct Vms {
    pub(crate) ledger: Ledger,
    pub(crate) limits: Amounts,
    folder: PathBuf,
    pub(super) supervisors: Supervisors,
    pub(super) table: Mutex<Table>,
}

impl Vms {
    pub(super) fn new(folder: PathBuf, backend: Settings, limits: Amounts) -> anyhow::Result<Self> {
        let supervisors = Supervisors::new(folder.join(FOLDER), backend)?;
        let ledger = Ledger::open(folder.join("usage.json"))?;
        Ok(Self { ledger, limits, folder, supervisors, table: Mutex::default() })
    }

    /// Checks that `launch` fits the tenant's quota and the host's limits, on top of the VMs in `beside`.
    pub(super) fn admit<'a>(
        &self,
        beside: impl Iterator<Item = &'a Arc<Vm>> + Clone,
        launch: &Launch,
    ) -> Result<(), Status> {
        let own = beside.clone().filter(|vm| Arc::ptr_eq(&vm.tenant, &launch.tenant));
        launch.tenant.config.quota.admit(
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

    pub(super) fn all(&self) -> Vec<Arc<Vm>> {
        lock(&self.table).vms.clone()
    }

    /// The resources that a tenant's clients hold, and those of its ready warm guests.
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

    pub(super) fn start(
        self: &Arc<Self>,
        table: &mut Table,
        launch: &Launch,
        assignment: Assignment,
    ) -> Result<Arc<Vm>, Status> {
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .rand_bytes(12)
            .tempdir_in(&self.supervisors.folder)?
            .keep();
        let vm = Vm::new(Arc::clone(&launch.tenant), folder, launch.shape, assignment);
        table.vms.push(Arc::clone(&vm));
        let vms = Arc::clone(self);
        let started = Arc::clone(&vm);
        let launch = launch.clone();
        tokio::spawn(async move {
            let end = match vms.supervisors.run(&started, launch).await {
                Ok((control, mut supervisor, spec)) => {
                    // The supervisor now owns the cgroup, which must survive if hostd exits.
                    spec.cgroup.disown();
                    let end = vms.follow(&started, control).await;
                    drop(supervisor.wait().await);
                    end
                }
                Err(error) => End { reason: format!("{error:#}"), ..End::default() },
            };
            vms.mark_ended(&started, end).await;
        });
        Ok(vm)
    }

    /// Sends commands to the VM's supervisor and applies its reports, until it closes the
    /// connection.
    pub(super) async fn follow(&self, vm: &Vm, control: UnixStream) -> End {
        let (reports, mut commands) = control.into_split();
        let mut lines = BufReader::new(reports).lines();
        let mut is_stopping = false;
        let mut is_suspended = vm.is_suspended.subscribe();
        is_suspended.mark_changed();
        let mut end =
            End { reason: "the VM's supervisor exited unexpectedly".to_owned(), ..End::default() };
        loop {
            // A failed write means that the supervisor has gone, which the next read shows.
            let line = tokio::select! {
                biased;
                () = vm.stop.cancelled(), if !is_stopping => {
                    is_stopping = true;
                    drop(commands.write_u8(STOP).await);
                    continue;
                }
                // Before `keep`, so that no VM outlives hostd while it is suspended.
                Ok(()) = is_suspended.changed() => {
                    let command = if *is_suspended.borrow_and_update() { SUSPEND } else { RESUME };
                    drop(commands.write_u8(command).await);
                    continue;
                }
                () = vm.keep.notified() => {
                    drop(commands.write_u8(KEEP_RUNNING).await);
                    continue;
                }
                line = lines.next_line() => line,
            };
            let Some(mut report) =
                line.ok().flatten().and_then(|line| serde_json::from_str::<Report>(&line).ok())
            else {
                return end;
            };
            self.ledger.count(
                &vm.name,
                &vm.tenant.config.name,
                vm.owner().map(|_| vm.shape),
                report.reading,
            );
            if let Some(id) = report.id
                && vm.id.get().is_none()
                && !self.assign_id(vm, id)
            {
                report.is_ready = false;
                vm.stop.cancel();
            }
            match report.end.take() {
                Some(last) => end = last,
                None => drop(vm.report.send_replace(report)),
            }
        }
    }

    /// A guest must not take the ID of another.
    fn assign_id(&self, vm: &Vm, id: SandboxId) -> bool {
        let table = lock(&self.table);
        table.vms.iter().all(|other| other.id.get() != Some(&id)) && vm.id.set(id).is_ok()
    }

    pub(super) async fn mark_ended(&self, vm: &Arc<Vm>, end: End) {
        tracing::info!(sandbox = ?vm.id.get(), reason = %Printable(&end.reason), "VM ended");
        self.supervisors.clear(&vm.folder).await;
        self.ledger.close(&vm.name);
        let mut table = lock(&self.table);
        table.vms.retain(|other| !Arc::ptr_eq(other, vm));
        table.pools.note_end(vm);
        vm.report.send_modify(|report| report.end = Some(end));
    }
}
