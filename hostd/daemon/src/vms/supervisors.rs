//! Starting a VM's supervisor (its parent process, which can outlive hostd), and cleaning up after it.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::process::{Child, Command};

use super::launch::Launch;
use super::vm::Vm;
use crate::backend::Settings;
use crate::cgroup::Cgroups;
use crate::sockets;
use crate::supervisor::protocol::{ALLOCATOR, PROCESS_NAME, SUPERVISOR_SOCKET, VmSpec};

pub(super) const PREFIX: &str = "vm-";
pub(super) const STOP_DEADLINE: Duration = Duration::from_secs(10);
const REMOVAL_RETRY: Duration = Duration::from_millis(20);

pub(super) struct Supervisors {
    pub(super) folder: PathBuf,
    backend: Settings,
    cgroups: Option<Cgroups>,
}

impl Supervisors {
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

    pub(super) async fn run(
        &self,
        vm: &Vm,
        launch: Launch,
    ) -> anyhow::Result<(UnixStream, Child, VmSpec)> {
        let spec = VmSpec {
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
            verifier: vm.tenant.config.verifier.clone(),
        };
        let (mut control, theirs) = UnixStream::pair()?;
        let listener = sockets::bind(&vm.folder.join(SUPERVISOR_SOCKET))?;
        // A separate process group shields it from a Ctrl-C that is meant for hostd.
        let supervisor = Command::new("/proc/self/exe")
            .arg0(PROCESS_NAME)
            .arg(&vm.folder)
            .envs([ALLOCATOR])
            .stdin(OwnedFd::from(theirs.into_std()?))
            .stdout(OwnedFd::from(listener.into_std()?))
            .process_group(0)
            .spawn()
            .context("cannot start a supervisor")?;
        control.write_all((serde_json::to_string(&spec)? + "\n").as_bytes()).await?;
        Ok((control, supervisor, spec))
    }

    /// Removes a VM's folder and cgroup. A supervisor does this itself unless it was killed, in
    /// which case its VM takes a moment to die, so this retries.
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
