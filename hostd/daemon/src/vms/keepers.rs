//! Starting a VM's keeper or finding it again, and following it to its end.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use sealroom_formats::Printable;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tonic::Status;

use super::vm::{Holder, RECORD, RECORD_VERSION, Record};
use super::{Launch, Table, Vm, Vms};
use crate::backend::Settings;
use crate::cgroup::Cgroups;
use crate::config::Tenant;
use crate::keeper::protocol::{CONTROL, End, KEEP, KEEPER_SOCKET, Order, Report, STOP};
use crate::{keeper, lock, sockets};

const PREFIX: &str = "vm-";
const STOP_DEADLINE: Duration = Duration::from_secs(10);
const REMOVAL_RETRY: Duration = Duration::from_millis(20);

pub(super) struct Keepers {
    folder: PathBuf,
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
    async fn clear(&self, folder: &Path) {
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

    pub(super) async fn adopt(self: &Arc<Self>, tenants: &[Arc<Tenant>]) -> anyhow::Result<()> {
        for entry in fs::read_dir(&self.keepers.folder)? {
            let entry = entry?;
            if !entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()) {
                continue;
            }
            let folder = entry.path();
            match (
                sockets::connect(&folder.join(KEEPER_SOCKET), CONTROL).await,
                recorded(&folder, tenants)
                    .with_context(|| folder.join(RECORD).display().to_string())?,
            ) {
                (Ok(control), Some(vm)) => {
                    vm.keep.notify_one();
                    lock(&self.table).vms.push(Arc::clone(&vm));
                    let (vms, adopted) = (Arc::clone(self), Arc::clone(&vm));
                    tokio::spawn(async move {
                        vms.bury(&adopted, vms.follow(&adopted, control).await).await
                    });
                    drop(tokio::time::timeout(STOP_DEADLINE, vm.launched()).await);
                    tracing::info!(sandbox = ?vm.id.get(), "took a VM over");
                    continue;
                }
                // No client had it yet, or its tenant is one no more.
                (Ok(mut control), None) => {
                    drop(control.write_u8(STOP).await);
                    drop(
                        tokio::time::timeout(
                            STOP_DEADLINE,
                            tokio::io::copy(&mut control, &mut tokio::io::sink()),
                        )
                        .await,
                    );
                }
                (Err(error), _)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::NotFound
                            | io::ErrorKind::ConnectionRefused
                            | io::ErrorKind::BrokenPipe
                    ) => {}
                (Err(error), _) => return Err(error.into()),
            }
            self.keepers.clear(&folder).await;
        }
        Ok(())
    }

    /// Returns when the keeper has closed the connection.
    async fn follow(&self, vm: &Vm, control: UnixStream) -> End {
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

    async fn bury(&self, vm: &Arc<Vm>, end: End) {
        tracing::info!(sandbox = ?vm.id.get(), reason = %Printable(&end.reason), "VM ended");
        self.keepers.clear(&vm.folder).await;
        self.ledger.close(&vm.name);
        let mut table = lock(&self.table);
        table.vms.retain(|other| !Arc::ptr_eq(other, vm));
        table.pools.note_end(vm);
        vm.report.send_modify(|report| report.end = Some(end));
    }
}

/// A record that cannot be read must not cost a sandbox its life, so that is an error.
fn recorded(folder: &Path, tenants: &[Arc<Tenant>]) -> anyhow::Result<Option<Arc<Vm>>> {
    let bytes = match fs::read(folder.join(RECORD)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes?,
    };
    let record: Record = match serde_json::from_slice(&bytes) {
        // hostd died as it wrote this, and so before it answered the client.
        Err(error) if error.is_eof() => return Ok(None),
        record => record?,
    };
    anyhow::ensure!(
        record.version == RECORD_VERSION,
        "expected version {RECORD_VERSION}, found {}",
        record.version
    );
    let tenant = tenants.iter().find(|tenant| tenant.anchor.key.id() == record.tenant);
    Ok(tenant.map(|tenant| {
        Vm::new(Arc::clone(tenant), folder.to_owned(), record.shape, Holder::Client(record.owner))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_missing_or_cut_record_means_that_nobody_has_the_vm() {
        let folder = tempfile::tempdir().unwrap();
        let owner = r#""owner": { "client": "a", "request_id": "" }, "shape": { "vcpus": 1, "memory_mib": 1 }"#;
        let newer = format!(r#"{{ "version": 2, "tenant": "{}", {owner} }}"#, "0".repeat(64));
        assert!(recorded(folder.path(), &[]).unwrap().is_none());
        for (text, is_absent) in [("", true), (&newer[..20], true), (&newer, false), ("]", false)] {
            fs::write(folder.path().join(RECORD), text).unwrap();
            assert_eq!(recorded(folder.path(), &[]).is_ok(), is_absent, "{text}");
        }
    }
}
