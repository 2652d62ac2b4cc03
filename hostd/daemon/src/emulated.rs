//! The `emulated` backend: QEMU, and a simulated security processor beside it.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream as StdUnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Context;
use sealroom_formats::Sha256Digest;
use sealroom_image::{GUEST_POLICY, Image};
use sealroom_qemu::{Ports, Shape, Staged};
use tempfile::TempDir;
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::task::JoinHandle;

use crate::config::Emulated;
use crate::console;

/// How long the console may stay open after QEMU has gone.
const CONSOLE_GRACE: Duration = Duration::from_secs(2);

pub(crate) struct Backend {
    programs: Emulated,
    folder: PathBuf,
}

/// The processes and files of one VM.
pub(crate) struct Machine {
    qemu: Child,
    simulator: Child,
    console: JoinHandle<String>,
    _folder: TempDir,
}

impl Backend {
    pub(crate) fn new(programs: Emulated, folder: PathBuf) -> Self {
        Self { programs, folder }
    }

    /// Returns the VM and the host's end of its channel.
    pub(crate) async fn start(
        &self,
        image: Image,
        shape: Shape,
        host_data: Sha256Digest,
    ) -> anyhow::Result<(Machine, UnixStream)> {
        let folder = tempfile::Builder::new().prefix("vm-").tempdir_in(&self.folder)?;
        let path = folder.path().to_owned();
        let staged =
            tokio::task::spawn_blocking(move || Staged::new(&image, shape, &path)).await??;

        let (channel, guest_channel) = socket_pair()?;
        let (console, guest_console) = socket_pair()?;
        let (simulator_port, guest_simulator) = StdUnixStream::pair()?;
        let mut simulator = Command::new(&self.programs.simulator);
        simulator
            .arg("--key")
            .arg(&self.programs.simulator_key)
            .arg("serve")
            .arg("--loaded")
            .arg(folder.path());
        simulator.args([
            "--host-data",
            &host_data.to_string(),
            "--guest-policy",
            &GUEST_POLICY.to_string(),
        ]);
        simulator
            .stdin(OwnedFd::from(simulator_port.try_clone()?))
            .stdout(OwnedFd::from(simulator_port));
        sealroom_qemu::die_with_parent(&mut simulator);
        let ports = Ports {
            channel: guest_channel,
            simulator: guest_simulator.into(),
            console: guest_console,
        };
        let qemu = staged.command(&self.programs.qemu, ports)?;

        let log = tokio::fs::File::create(folder.path().join("console.log")).await?;
        let machine = Machine {
            simulator: spawn(simulator)?,
            qemu: spawn(qemu)?,
            console: tokio::spawn(console::keep(console, log)),
            _folder: folder,
        };
        Ok((machine, channel))
    }
}

impl Machine {
    /// Ends when either process does, and says which.
    pub(crate) async fn failure(&mut self) -> String {
        let (name, status) = tokio::select! {
            biased;
            status = self.qemu.wait() => ("QEMU", status),
            status = self.simulator.wait() => ("the simulated security processor", status),
        };
        match status {
            Ok(status) if status.success() => "the VM powered off".to_owned(),
            Ok(status) => format!("{name} ended with {status}"),
            Err(error) => format!("{name} was lost: {error}"),
        }
    }

    /// Returns the last lines of the console, once both processes and all files are gone.
    pub(crate) async fn stop(mut self) -> String {
        for child in [&mut self.qemu, &mut self.simulator] {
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
