//! Waiting for children. PID 1 must collect every exit, so one task does that for all.

use std::collections::HashMap;
use std::io;
use std::process::Command;
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, WaitOptions, WaitStatus};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::lock;

const SIGNALLED: u32 = 128;

#[derive(Clone, Default)]
pub(crate) struct Reaper(Arc<Mutex<HashMap<Pid, watch::Sender<Option<WaitStatus>>>>>);

#[derive(Clone)]
pub(crate) struct Child {
    pid: Pid,
    status: watch::Receiver<Option<WaitStatus>>,
}

impl Reaper {
    pub(crate) fn start() -> io::Result<Self> {
        let reaper = Self::default();
        let mut exits = signal(SignalKind::child())?;
        let own = reaper.clone();
        tokio::spawn(async move {
            while exits.recv().await.is_some() {
                own.reap();
            }
        });
        Ok(reaper)
    }

    /// Blocks until the child has called exec.
    pub(crate) fn spawn(&self, mut command: Command) -> io::Result<Child> {
        // Held across the spawn, so that the child cannot be reaped before it has a waiter.
        let mut waiters = lock(&self.0);
        let pid = Pid::from_child(&command.spawn()?);
        let (waiter, status) = watch::channel(None);
        waiters.insert(pid, waiter);
        Ok(Child { pid, status })
    }

    fn reap(&self) {
        let mut waiters = lock(&self.0);
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            if let Some(waiter) = waiters.remove(&pid) {
                waiter.send_replace(Some(status));
            }
        }
    }
}

impl Child {
    /// `None` once the child is reaped, since its ID may then belong to another process.
    pub(crate) fn pid(&self) -> Option<Pid> {
        self.status.borrow().is_none().then_some(self.pid)
    }

    /// As in a shell, a child that a signal killed has the code 128 plus the signal's number.
    pub(crate) async fn exit_code(&self) -> u32 {
        let status = self.status.clone().wait_for(Option::is_some).await.ok().and_then(|it| *it);
        let signal = || status.and_then(|it| it.terminating_signal()).unwrap_or_default();
        (status.and_then(|it| it.exit_status()))
            .map_or_else(|| SIGNALLED + signal().cast_unsigned(), i32::cast_unsigned)
    }
}
