//! Starting processes, and reaping every process of the guest, as PID 1 must.

use std::collections::HashMap;
use std::io;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::process::{Pid, Signal, WaitOptions, WaitStatus};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

type Waiters = HashMap<Pid, oneshot::Sender<WaitStatus>>;

#[derive(Clone, Default)]
pub(crate) struct Children(Arc<Mutex<Waiters>>);

impl Children {
    pub(crate) fn start() -> io::Result<Self> {
        let children = Self::default();
        let (reaper, mut exits) = (children.clone(), signal(SignalKind::child())?);
        tokio::spawn(async move {
            while exits.recv().await.is_some() {
                reaper.reap();
            }
        });
        Ok(children)
    }

    pub(super) fn spawn(
        &self,
        command: &mut Command,
    ) -> io::Result<(Child, oneshot::Receiver<WaitStatus>)> {
        // Held across the spawn, so that the child cannot be reaped before it has a waiter.
        let mut waiters = self.lock();
        let child = command.spawn()?;
        let (waiter, exit) = oneshot::channel();
        waiters.insert(Pid::from_child(&child), waiter);
        Ok((child, exit))
    }

    /// Kills the group of a child, unless it was reaped: its ID may then be another's.
    pub(super) fn kill_group(&self, child: Pid) {
        if self.lock().contains_key(&child) {
            // The child may have left its group.
            let _ = rustix::process::kill_process_group(child, Signal::KILL);
            let _ = rustix::process::kill_process(child, Signal::KILL);
        }
    }

    fn reap(&self) {
        let mut waiters = self.lock();
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            if let Some(waiter) = waiters.remove(&pid) {
                let _ = waiter.send(status);
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Waiters> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Kills every process but the attester.
pub(crate) fn kill_all() {
    // rustix negates the ID, and kill(2) reads -1 as every process but PID 1.
    let _ = rustix::process::kill_process_group(Pid::INIT, Signal::KILL);
}
