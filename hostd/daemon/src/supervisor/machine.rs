//! Starts a VM's processes: QEMU or our VMM, and in simulation a security processor beside it.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream as StdUnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Context;
use command_fds::{CommandFdExt, FdMapping};
use sealroom_image::{GUEST_POLICY, Image};
use sealroom_qemu::{BringUp, Ports, SCRATCH_FILE, Staged, die_with_parent};
use sealroom_util::Sha256Digest;
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::task::JoinHandle;

use super::console;
use super::protocol::{ALLOCATOR, End, VmSpec};
use crate::backend::Settings;

/// The longest expected delay between a VM's exit and the closing of its sockets.
pub(super) const GRACE: Duration = Duration::from_secs(2);

/// The processes of one VM.
pub(super) struct Machine {
    vm: Child,
    simulator: Option<Child>,
    console: JoinHandle<String>,
    last_message: JoinHandle<Option<String>>,
}

impl Machine {
    /// Returns the VM and the host's end of its channel, the serial link that carries all its traffic.
    pub(super) fn start(spec: &VmSpec) -> anyhow::Result<(Self, UnixStream)> {
        let image = Image::open(&spec.image)?;
        let shape = spec.shape;
        let host_data = spec.host_data();
        let (channel, guest_channel) = socket_pair()?;
        let (console, guest_console) = socket_pair()?;

        if shape.disk_mib > 0 {
            let disk = std::fs::File::create_new(spec.folder.join(SCRATCH_FILE));
            disk.and_then(|disk| disk.set_len(u64::from(shape.disk_mib) << 20))
                .context("cannot make the scratch disk")?;
        }
        let (mut vm, simulator) = match &spec.backend {
            Settings::Emulated { qemu, simulator, simulator_key } => {
                let staged = Staged::new(&image, shape, &spec.folder)?;
                let (simulator, port) = spec.simulator(simulator, simulator_key, &spec.folder)?;
                let ports =
                    Ports { channel: guest_channel, simulator: port, console: guest_console };
                (staged.command(qemu, ports)?, Some(simulator))
            }
            Settings::Kvm { vmm, first_uid, simulator, simulator_key } => {
                let (mut simulator, port) =
                    spec.simulator(simulator, simulator_key, image.folder())?;
                simulator.args(["--image-vcpus", &shape.vcpus.to_string()]);
                simulator.args(["--first-uid", &first_uid.to_string()]);
                let mut vm = spec.vmm(vmm, *first_uid, vec![guest_channel, port], guest_console)?;
                vm.args(["--platform", "simulated"]);
                (vm, Some(simulator))
            }
            Settings::Snp { vmm, first_uid, id_blocks } => {
                let mut vm = spec.vmm(vmm, *first_uid, vec![guest_channel], guest_console)?;
                vm.args(["--platform", "snp"])
                    .args(id_blocks.iter().flat_map(|it| ["--id-blocks".as_ref(), it.as_os_str()]));
                (vm, None)
            }
            Settings::SnpOvmf { qemu, ovmf } => {
                let vm =
                    BringUp { qemu, ovmf, image: &image, shape, host_data: host_data.as_bytes() };
                (vm.command(&spec.folder, guest_channel, guest_console)?, None)
            }
        };
        let log = std::fs::File::create(spec.folder.join("console.log"))?;
        let simulator = simulator.map(spawn).transpose()?;
        // The simulator's work counts against the limits of the guest that asks for reports.
        if let Some(process) = simulator.as_ref().and_then(Child::id) {
            spec.cgroup.add(process)?;
        }
        vm.stderr(Stdio::piped());
        let mut vm = spawn(vm)?;
        let stderr = vm.stderr.take().context("the VM has no standard error")?;
        let machine = Machine {
            simulator,
            vm,
            last_message: tokio::spawn(console::log_messages(stderr)),
            console: tokio::spawn(console::capture(console, log)),
        };
        Ok((machine, channel))
    }
}

impl VmSpec {
    fn host_data(&self) -> Sha256Digest {
        Sha256Digest::of(&self.document)
    }

    /// The simulated security processor's command, and the guest's end of the socket to it.
    fn simulator(
        &self,
        program: &Path,
        key: &Path,
        loaded: &Path,
    ) -> anyhow::Result<(Command, OwnedFd)> {
        let (port, guest_port) = StdUnixStream::pair()?;
        let mut command = Command::new(program);
        command.arg("--key").arg(key).args(["serve", "--loaded"]).arg(loaded);
        command.args([
            "--host-data",
            &self.host_data().to_string(),
            "--guest-policy",
            &GUEST_POLICY.to_string(),
        ]);
        command.stdin(OwnedFd::from(port.try_clone()?)).stdout(OwnedFd::from(port));
        die_with_parent(&mut command);
        Ok((command, guest_port.into()))
    }

    fn vmm(
        &self,
        program: &Path,
        first_uid: u32,
        ports: Vec<OwnedFd>,
        console: OwnedFd,
    ) -> anyhow::Result<Command> {
        let mut command = Command::new(program);
        command.arg("--image").arg(&self.image).arg("--root").arg(&self.folder);
        for (flag, number) in [
            ("--vcpus", self.shape.vcpus),
            ("--memory", self.shape.memory_mib),
            ("--first-uid", first_uid),
        ] {
            command.args([flag, &number.to_string()]);
        }
        if self.shape.disk_mib > 0 {
            command.arg("--scratch").arg(self.folder.join(SCRATCH_FILE));
        }
        for folder in self.cgroup.folders() {
            command.arg("--cgroup").arg(folder);
        }
        let ports = ports
            .into_iter()
            .zip(3..)
            .map(|(parent_fd, child_fd)| FdMapping { parent_fd, child_fd });
        command
            .args(["--host-data", &self.host_data().to_string()])
            .fd_mappings(ports.collect())?;
        command.stdin(Stdio::null()).stdout(console);
        die_with_parent(&mut command);
        Ok(command)
    }
}

impl Machine {
    /// The IDs of its processes.
    pub(super) fn processes(&self) -> Vec<u32> {
        std::iter::once(&self.vm).chain(&self.simulator).filter_map(Child::id).collect()
    }

    /// Waits until the VM or the simulator exits, and describes how.
    pub(super) async fn failure(&mut self) -> String {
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

    /// Kills the processes and waits for them. If the VMM had failed, its last message is added to
    /// `reason`, since that tells a client more than the exit status.
    pub(super) async fn stop(mut self, mut reason: String) -> End {
        let has_failed = self.vm.try_wait().is_ok_and(|it| it.is_some_and(|it| !it.success()));
        for child in std::iter::once(&mut self.vm).chain(&mut self.simulator) {
            if let Err(error) = child.kill().await {
                tracing::warn!(%error, "cannot stop a process");
            }
        }
        let closed = async { tokio::join!(self.console, self.last_message) };
        let Ok((console, message)) = tokio::time::timeout(GRACE, closed).await else {
            return End { reason, ..End::default() };
        };
        if let Some(message) = message.ok().flatten().filter(|_| has_failed) {
            reason = format!("{reason}: {message}");
        }
        End { reason, console: console.unwrap_or_default() }
    }
}

fn socket_pair() -> std::io::Result<(UnixStream, OwnedFd)> {
    let (ours, theirs) = StdUnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, theirs.into()))
}

fn spawn(command: Command) -> anyhow::Result<Child> {
    let program = command.get_program().display().to_string();
    tokio::process::Command::from(command)
        .env_remove(ALLOCATOR.0)
        .kill_on_drop(true)
        .spawn()
        .with_context(|| format!("cannot start {program}"))
}
