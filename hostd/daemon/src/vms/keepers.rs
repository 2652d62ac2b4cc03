//! Starting a VM's keeper, and following it to its end.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use sealroom_util::Printable;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tonic::Status;

use super::vm::Holder;
use super::{Launch, Table, Vm, Vms};
use crate::backend::Settings;
use crate::cgroup::Cgroups;
use crate::keeper::protocol::{End, KEEP, KEEPER_SOCKET, Order, Report, STOP};
use crate::{keeper, lock, sockets};

pub(super) const PREFIX: &str = "vm-";
pub(super) const STOP_DEADLINE: Duration = Duration::from_secs(10);
const REMOVAL_RETRY: Duration = Duration::from_millis(20);

pub(super) struct Keepers {
    pub(super) folder: PathBuf,
    backend: Settings,
    cgroups: Option<Cgroups>,
}

impl Keepers {
    pub(super) fn new(folder: PathBuf, backend: Settings) -> anyhow::Result<Self> {
        fs::create_dir_all(&folder)
            .and_then(|()| fs::set_permissions(&folder, fs::Permissions::from_mode(0o700)))
            .with_context(|| folder.display().to_string())?;
        Ok(Self {
            cgroups: backend.is_jailed().then(|| Cgroups::prepare(&folder)).transpose()?,
            folder,
            backend,
        })
    }

    async fn run(&self, vm: &Vm, launch: Launch) -> anyhow::Result<(UnixStream, Child, Order)> {
        let order = Order {
            backend: self.backend.clone(),
            folder: vm.folder.clone(),
            cgroup: self
                .cgroups
                .as_ref()
                .map(|it| it.create(&vm.name, vm.shape))
                .transpose()?
                .unwrap_or_default(),
            image: launch.image.folder().to_owned(),
            shape: vm.shape,
            document: launch.document,
            verifier: vm.tenant.verifier.clone(),
        };
        let ((mut control, theirs), listener) =
            (UnixStream::pair()?, sockets::bind(&vm.folder.join(KEEPER_SOCKET))?);
        // Its own process group keeps it from a Ctrl-C that is meant for hostd.
        let keeper = Command::new("/proc/self/exe")
            .arg0(keeper::NAME)
            .arg(&vm.folder)
            .envs([keeper::ALLOCATOR])
            .stdin(OwnedFd::from(theirs.into_std()?))
            .stdout(OwnedFd::from(listener.into_std()?))
            .process_group(0)
            .spawn()
            .context("cannot start a keeper")?;
        control.write_all((serde_json::to_string(&order)? + "\n").as_bytes()).await?;
        Ok((control, keeper, order))
    }

    /// A keeper does this itself, unless it was killed. Its VM then takes a moment to die of that.
    pub(super) async fn clear(&self, folder: &Path) {
        let cgroup = self
            .cgroups
            .as_ref()
            .map(|it| it.of(&folder.file_name().unwrap_or_default().to_string_lossy()))
            .unwrap_or_default();
        let is_gone = || {
            fs::remove_dir_all(folder)
                .err()
                .is_none_or(|error| error.kind() == io::ErrorKind::NotFound)
        };
        let cleared = async {
            while !(cgroup.remove() && is_gone()) {
                tokio::time::sleep(REMOVAL_RETRY).await;
            }
        };
        if tokio::time::timeout(STOP_DEADLINE, cleared).await.is_err() {
            tracing::warn!(folder = %folder.display(), "cannot remove a VM's folder or cgroup");
        }
    }
}

impl Vms {
    pub(super) fn start(
        self: &Arc<Self>,
        table: &mut Table,
        launch: &Launch,
        holder: Holder,
    ) -> Result<Arc<Vm>, Status> {
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .rand_bytes(12)
            .tempdir_in(&self.keepers.folder)?
            .keep();
        let vm = Vm::new(Arc::clone(&launch.tenant), folder, launch.shape, holder);
        table.vms.push(Arc::clone(&vm));
        let (vms, started, launch) = (Arc::clone(self), Arc::clone(&vm), launch.clone());
        tokio::spawn(async move {
            let end = match vms.keepers.run(&started, launch).await {
                Ok((control, mut keeper, order)) => {
                    // The keeper has its cgroup now, also if hostd ends.
                    order.cgroup.leave();
                    let end = vms.follow(&started, control).await;
                    drop(keeper.wait().await);
                    end
                }
                Err(error) => End { reason: format!("{error:#}"), ..End::default() },
            };
            vms.bury(&started, end).await;
        });
        Ok(vm)
    }

    /// Returns when the keeper has closed the connection.
    pub(super) async fn follow(&self, vm: &Vm, control: UnixStream) -> End {
        let (reports, mut commands) = control.into_split();
        let (mut lines, mut is_stopping) = (BufReader::new(reports).lines(), false);
        let mut end = End { reason: "its keeper was lost".to_owned(), ..End::default() };
        loop {
            // A failed write means that the keeper has gone, which the next read shows.
            let line = tokio::select! {
                biased;
                () = vm.stop.cancelled(), if !is_stopping => {
                    is_stopping = true;
                    drop(commands.write_u8(STOP).await);
                    continue;
                }
                () = vm.keep.notified() => {
                    drop(commands.write_u8(KEEP).await);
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
                &vm.tenant.name,
                vm.owner().map(|_| vm.shape),
                report.reading,
            );
            if let Some(id) = report.id
                && vm.id.get().is_none()
                && !self.name(vm, id)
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
    fn name(&self, vm: &Vm, id: sealroom_identity::SandboxId) -> bool {
        let table = lock(&self.table);
        table.vms.iter().all(|other| other.id.get() != Some(&id)) && vm.id.set(id).is_ok()
    }

    pub(super) async fn bury(&self, vm: &Arc<Vm>, end: End) {
        tracing::info!(sandbox = ?vm.id.get(), reason = %Printable(&end.reason), "VM ended");
        self.keepers.clear(&vm.folder).await;
        self.ledger.close(&vm.name);
        let mut table = lock(&self.table);
        table.vms.retain(|other| !Arc::ptr_eq(other, vm));
        table.pools.note_end(vm);
        vm.report.send_modify(|report| report.end = Some(end));
    }
}
