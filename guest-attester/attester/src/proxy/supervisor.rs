//! Keeping one proxy process running while it is needed, and up to date.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use sealroom_identity::PublicKey;
use sealroom_ipc::{Command, IssuedIdentity, Policy, SandboxCa, Start};
use serde::Serialize;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::process::{Launcher, Process};
use super::{QueuedCommand, close_shared};
use crate::log;

/// A proxy that reads no command for this long is replaced.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);
const RESTART_DELAY: Duration = Duration::from_millis(200);

pub(super) struct Supervisor {
    pub(super) launcher: Arc<Launcher>,
    pub(super) ca: SandboxCa,
    pub(super) attester_key: PublicKey,
    pub(super) policy: watch::Receiver<Arc<Policy>>,
    pub(super) identity: watch::Receiver<Option<Arc<IssuedIdentity>>>,
    pub(super) queue: mpsc::Receiver<QueuedCommand>,
}

impl Supervisor {
    pub(super) async fn run(mut self) {
        let mut restarts = 0_u32;
        while let Some(first) = self.queue.recv().await {
            match Arc::clone(&self.launcher).launch().await {
                Ok(mut process) => {
                    log::write("started the proxy");
                    drop(self.send_commands(&mut process, restarts, first).await);
                    let child = process.child.clone();
                    drop(process);
                    log::write(format_args!("the proxy exited with {}", child.exit_code().await));
                }
                Err(error) => log::write(format_args!("cannot start the proxy: {error}")),
            }
            restarts = restarts.wrapping_add(1);
            sleep(RESTART_DELAY).await;
        }
    }

    /// Sends commands to the process, until it exits or stops reading them.
    async fn send_commands(
        &mut self,
        process: &mut Process,
        restarts: u32,
        mut queued: QueuedCommand,
    ) -> io::Result<()> {
        let start =
            Start { ca: self.ca.clone(), attester_key: self.attester_key.clone(), restarts };
        send(process, &start, None).await?;
        // A proxy without a connection needs no update, which would compete with a sandbox's first command.
        while queued.is_none() {
            queued = tokio::select! {
                biased;
                _ = process.child.exit_code() => return Ok(()),
                next = self.queue.recv() => next.ok_or(io::ErrorKind::BrokenPipe)?,
            };
        }
        self.policy.mark_changed();
        self.identity.mark_changed();
        loop {
            // Policy and identity go first, so that no connection is served under outdated rules.
            if self.policy.has_changed().map_err(io::Error::other)? {
                let policy = Policy::clone(&self.policy.borrow_and_update());
                send(process, &Command::SetPolicy(policy), None).await?;
                continue;
            }
            if self.identity.has_changed().map_err(io::Error::other)? {
                let identity = self.identity.borrow_and_update().as_deref().cloned();
                if let Some(identity) = identity {
                    send(process, &Command::SetIdentity(identity.into()), None).await?;
                }
                continue;
            }
            if let Some((command, socket)) = queued.take() {
                let sent = send(process, &command, Some(socket.as_fd())).await;
                close_shared(socket).await;
                sent?;
            }
            tokio::select! {
                biased;
                _ = process.child.exit_code() => return Ok(()),
                _ = self.policy.changed() => self.policy.mark_changed(),
                _ = self.identity.changed() => self.identity.mark_changed(),
                next = self.queue.recv() => queued = next.ok_or(io::ErrorKind::BrokenPipe)?,
            }
        }
    }
}

async fn send(
    process: &mut Process,
    message: &impl Serialize,
    socket: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    timeout(SEND_TIMEOUT, process.commands.send_with(message, socket)).await?
}
