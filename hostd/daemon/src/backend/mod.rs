//! Starts a VM's processes: QEMU or our VMM, and in simulation a security processor beside it.

mod cgroup;
mod settings;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream as StdUnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Context;
use command_fds::{CommandFdExt, FdMapping};
use sealroom_formats::Sha256Digest;
use sealroom_image::{GUEST_POLICY, Image};
use sealroom_qemu::{BringUp, Ports, Shape, Staged, die_with_parent};
use tempfile::TempDir;
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::task::JoinHandle;

use self::cgroup::{Cgroup, Cgroups};
pub(crate) use self::settings::Settings;
use crate::console;

/// How long the console may stay open after the VM has gone.
const CONSOLE_GRACE: Duration = Duration::from_secs(2);

pub(crate) struct Backend {
    settings: Settings,
    folder: PathBuf,
    cgroups: Option<Cgroups>,
}

/// The processes and files of one VM.
pub(crate) struct Machine {
    vm: Child,
    simulator: Option<Child>,
    console: JoinHandle<String>,
    _cgroup: Option<Cgroup>,
    _folder: TempDir,
}

/// One launch, on its way to a command.
struct Order<'a> {
    image: &'a Image,
    shape: Shape,
    host_data: Sha256Digest,
    folder: &'a Path,
}

impl Backend {
    pub(crate) fn new(settings: Settings, folder: PathBuf) -> anyhow::Result<Self> {
        let is_jailed = matches!(settings, Settings::Kvm { .. } | Settings::Snp { .. });
        let cgroups =
            is_jailed.then(|| Cgroups::prepare(cgroup::ROOT.as_ref(), &folder)).transpose()?;
        Ok(Self { settings, folder, cgroups })
    }

    /// Returns the VM and the host's end of its channel.
    pub(crate) async fn start(
        &self,
        image: Image,
        shape: Shape,
        host_data: Sha256Digest,
    ) -> anyhow::Result<(Machine, UnixStream)> {
        let folder = tempfile::Builder::new().prefix("vm-").tempdir_in(&self.folder)?;
        let order = Order { image: &image, shape, host_data, folder: folder.path() };
        let cgroup = self.cgroups.as_ref().map(|it| it.create(order.folder, shape)).transpose()?;
        let ((channel, guest_channel), (console, guest_console)) = (socket_pair()?, socket_pair()?);

        let (vm, simulator) = match &self.settings {
            Settings::Emulated { qemu, simulator, simulator_key } => {
                let (image, path) = (image.clone(), order.folder.to_owned());
                let staged = tokio::task::spawn_blocking(move || Staged::new(&image, shape, &path))
                    .await??;
                let (simulator, port) = order.simulator(simulator, simulator_key, order.folder)?;
                let ports =
                    Ports { channel: guest_channel, simulator: port, console: guest_console };
                (staged.command(qemu, ports)?, Some(simulator))
            }
            Settings::Kvm { vmm, first_uid, simulator, simulator_key } => {
                let (mut simulator, port) =
                    order.simulator(simulator, simulator_key, image.folder())?;
                simulator.args(["--image-vcpus", &shape.vcpus.to_string()]);
                simulator.args(["--first-uid", &first_uid.to_string()]);
                let mut vm = order.vmm(
                    vmm,
                    *first_uid,
                    cgroup.as_ref(),
                    vec![guest_channel, port],
                    guest_console,
                )?;
                vm.args(["--platform", "simulated"]);
                (vm, Some(simulator))
            }
            Settings::Snp { vmm, first_uid, id_blocks } => {
                let mut vm = order.vmm(
                    vmm,
                    *first_uid,
                    cgroup.as_ref(),
                    vec![guest_channel],
                    guest_console,
                )?;
                vm.args(["--platform", "snp"])
                    .args(id_blocks.iter().flat_map(|it| ["--id-blocks".as_ref(), it.as_os_str()]));
                (vm, None)
            }
            Settings::SnpOvmf { qemu, ovmf } => {
                let vm =
                    BringUp { qemu, ovmf, image: &image, shape, host_data: host_data.as_bytes() };
                (vm.command(order.folder, guest_channel, guest_console)?, None)
            }
        };
        let log = tokio::fs::File::create(order.folder.join("console.log")).await?;
        let simulator = simulator.map(spawn).transpose()?;
        // Its signing counts against the guest that asks for it.
        if let Some((cgroup, process)) = cgroup.as_ref().zip(simulator.as_ref().and_then(Child::id))
        {
            cgroup.add(process)?;
        }
        let machine = Machine {
            simulator,
            vm: spawn(vm)?,
            console: tokio::spawn(console::keep(console, log)),
            _cgroup: cgroup,
            _folder: folder,
        };
        Ok((machine, channel))
    }
}

impl Order<'_> {
    /// Also returns the guest's end of its port.
    fn simulator(
        &self,
        program: &Path,
        key: &Path,
        loaded: &Path,
    ) -> anyhow::Result<(Command, OwnedFd)> {
        let ((port, guest_port), mut command) = (StdUnixStream::pair()?, Command::new(program));
        command.arg("--key").arg(key).args(["serve", "--loaded"]).arg(loaded);
        command.args([
            "--host-data",
            &self.host_data.to_string(),
            "--guest-policy",
            &GUEST_POLICY.to_string(),
        ]);
        command.stdin(OwnedFd::from(port.try_clone()?)).stdout(OwnedFd::from(port));
        die_with_parent(&mut command);
        Ok((command, guest_port.into()))
    }

    /// Its own complaints go to the console too, and so reach the client.
    fn vmm(
        &self,
        program: &Path,
        first_uid: u32,
        cgroup: Option<&Cgroup>,
        ports: Vec<OwnedFd>,
        console: OwnedFd,
    ) -> anyhow::Result<Command> {
        let mut command = Command::new(program);
        command.arg("--image").arg(self.image.folder()).arg("--root").arg(self.folder);
        for (flag, number) in [
            ("--vcpus", self.shape.vcpus),
            ("--memory", self.shape.memory_mib),
            ("--first-uid", first_uid),
        ] {
            command.args([flag, &number.to_string()]);
        }
        for folder in cgroup.into_iter().flat_map(Cgroup::folders) {
            command.arg("--cgroup").arg(folder);
        }
        let ports = ports
            .into_iter()
            .zip(3..)
            .map(|(parent_fd, child_fd)| FdMapping { parent_fd, child_fd });
        command.args(["--host-data", &self.host_data.to_string()]).fd_mappings(ports.collect())?;
        command.stdin(Stdio::null()).stdout(console.try_clone()?).stderr(console);
        die_with_parent(&mut command);
        Ok(command)
    }
}

impl Machine {
    /// Ends when either process does, and says which.
    pub(crate) async fn failure(&mut self) -> String {
        let simulator = async { Some(self.simulator.as_mut()?.wait().await) };
        let (name, status) = tokio::select! {
            biased;
            status = self.vm.wait() => ("the VM", status),
            Some(status) = simulator => ("the simulated security processor", status),
        };
        match status {
            Ok(status) if status.success() => "the VM powered off".to_owned(),
            Ok(status) => format!("{name} ended with {status}"),
            Err(error) => format!("{name} was lost: {error}"),
        }
    }

    /// Returns the last lines of the console, once its processes and all its files are gone.
    pub(crate) async fn stop(mut self) -> String {
        for child in std::iter::once(&mut self.vm).chain(&mut self.simulator) {
            if let Err(error) = child.kill().await {
                tracing::warn!(%error, "cannot stop a process");
            }
        }
        tokio::time::timeout(CONSOLE_GRACE, self.console)
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default()
    }
}

fn socket_pair() -> std::io::Result<(UnixStream, OwnedFd)> {
    let (ours, theirs) = StdUnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, theirs.into()))
}

/// The parent whose death ends a child is the spawning thread, so this must run on one of the
/// runtime's workers, which last as long as the daemon.
fn spawn(command: Command) -> anyhow::Result<Child> {
    let program = command.get_program().display().to_string();
    tokio::process::Command::from(command)
        .kill_on_drop(true)
        .spawn()
        .with_context(|| format!("cannot start {program}"))
}
