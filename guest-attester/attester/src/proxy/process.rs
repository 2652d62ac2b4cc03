//! Starting the proxy with no privilege.
//!
//! It gets a user of its own, a network namespace that holds only the attester's request socket, and the
//! workload's system-call filter. It then narrows that filter itself, before it reads any message.

use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;

use rustix::process::Signal;
use sealroom_guest_boot::Network;
use sealroom_guest_contract::{PROXY, PROXY_UID};
use sealroom_ipc::{Connection, REQUEST_SOCKET};
use sealroom_rules::Commands;
use sealroom_util::Printable;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::UnixListener;
use tokio::net::unix::pipe;

use crate::log;
use crate::reaper::{Child, Reaper};
use crate::verifier::Verifier;

const LAUNCHER_NAME: &str = "sealroom-proxy-launcher";

pub(super) struct Launcher {
    network: Network,
    reaper: Reaper,
    verifier: Arc<Verifier>,
}

/// A running proxy. Dropping this kills it.
pub(super) struct Process {
    pub(super) commands: Connection,
    pub(super) child: Child,
}

impl Launcher {
    /// Also returns the listener for the proxy's requests.
    pub(super) fn new(reaper: Reaper, verifier: Arc<Verifier>) -> io::Result<(Self, UnixListener)> {
        let network = Network::create()?;
        let address = SocketAddr::from_abstract_name(REQUEST_SOCKET)?;
        let listener = network.within(|| std::os::unix::net::UnixListener::bind_addr(&address))?;
        listener.set_nonblocking(true)?;
        Ok((Self { network, reaper, verifier }, UnixListener::from_std(listener)?))
    }

    pub(super) async fn launch(self: Arc<Self>) -> io::Result<Process> {
        let (commands, input) = Connection::pair()?;
        let (errors, error_output) = io::pipe()?;
        // This program is in memory. The proxy is on the host's disk, which could stall the spawn.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(LAUNCHER_NAME)
            .env_clear()
            .stdin(input)
            .stdout(Stdio::null())
            .stderr(error_output);
        let verifier = Arc::clone(&self.verifier);
        let spawn = move || self.network.confined(|| self.reaper.spawn(command));
        let child = tokio::task::spawn_blocking(spawn).await??;
        let process = Process { commands, child };
        tokio::spawn(copy_to_log(pipe::Receiver::from_owned_fd(errors.into())?, verifier));
        Ok(process)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(pid) = self.child.pid() {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
    }
}

/// A proxy that the workload has taken over could write the workload's data to its standard error. So the text
/// is kept only if the client could read that data anyway.
async fn copy_to_log(errors: pipe::Receiver, verifier: Arc<Verifier>) {
    let mut errors = BufReader::new(errors);
    let mut line = Vec::new();
    while let Ok(1..) =
        (&mut errors).take(log::MAX_LINE_CHARS as u64).read_until(b'\n', &mut line).await
    {
        let has_command_rules = verifier.policy().borrow().rules.commands != Commands::default();
        if verifier.is_locked() || has_command_rules {
            log::write(
                "the proxy's messages are hidden: this sandbox is locked or has command rules",
            );
        } else {
            log::write_as("proxy", Printable(&String::from_utf8_lossy(line.trim_ascii_end())));
        }
        line.clear();
    }
}

/// `None` if this process was not started by [`Launcher::launch`]. Otherwise it returns only on failure.
pub(crate) fn launch_if_asked() -> Option<ExitCode> {
    std::env::args_os().next().filter(|name| name == LAUNCHER_NAME)?;
    let error = match sealroom_guest_boot::become_user(PROXY_UID) {
        Ok(()) => Command::new(PROXY).exec(),
        Err(error) => error,
    };
    drop(writeln!(io::stderr(), "cannot run {PROXY}: {error}"));
    Some(ExitCode::FAILURE)
}
