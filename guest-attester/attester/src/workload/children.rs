//! Starting confined processes, and reaping them.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::fd::OwnedFd;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use rustix::fs::{Gid, Uid};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus};
use sealroom_guest_boot::{Confinement, WORKLOAD_UID};
use sealroom_proto::v1::ExecExit;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};

use super::cgroups::Cgroup;
use super::launcher::{self, Launch};
use crate::network::Network;
use crate::{local, lock};

const SIGNALLED: u32 = 128;

type Waiters = Arc<Mutex<HashMap<Pid, watch::Sender<Option<WaitStatus>>>>>;
type Order = (Command, Arc<Cgroup>, oneshot::Sender<io::Result<Unclaimed>>);

/// Killed if the call that asked for it has gone.
struct Unclaimed(Option<Process>);

impl Drop for Unclaimed {
    fn drop(&mut self) {
        self.0.iter().for_each(Process::kill);
    }
}

#[derive(Clone)]
pub(super) struct Children(Arc<Shared>);

struct Shared {
    confinement: Arc<Confinement>,
    network: Arc<Network>,
    waiters: Waiters,
    /// One thread for each manifest, and one for none.
    spawners: Mutex<BTreeMap<Option<String>, mpsc::Sender<Order>>>,
    /// For every command.
    environment: BTreeMap<String, String>,
    started: AtomicU64,
}

/// A child and all that it starts.
#[derive(Clone)]
pub(super) struct Process {
    pid: Pid,
    cgroup: Arc<Cgroup>,
    status: watch::Receiver<Option<WaitStatus>>,
}

impl Children {
    pub(super) fn start(
        confinement: Arc<Confinement>,
        network: Arc<Network>,
        environment: BTreeMap<String, String>,
    ) -> io::Result<Self> {
        let waiters = Waiters::default();
        let (reaped, mut exits) = (Arc::clone(&waiters), signal(SignalKind::child())?);
        tokio::spawn(async move {
            while exits.recv().await.is_some() {
                reap(&reaped);
            }
        });
        Ok(Self(Arc::new(Shared {
            confinement,
            network,
            waiters,
            spawners: Mutex::default(),
            environment,
            started: AtomicU64::new(0),
        })))
    }

    fn spawner(&self, manifest: Option<&str>) -> io::Result<mpsc::Sender<Order>> {
        let (site, mut spawners, name) =
            (self.0.network.site(manifest)?, lock(&self.0.spawners), manifest.map(str::to_owned));
        if let Some(spawner) = spawners.get(&name) {
            return Ok(spawner.clone());
        }
        let ((orders, received), shared, is_apart) =
            (mpsc::channel(), Arc::clone(&self.0), name.is_some());
        // Children inherit their confinement from this thread. If that fails, it starts none.
        std::thread::Builder::new().spawn(move || {
            let confined = shared
                .confinement
                .apply_to_children(is_apart.then_some((&site.network, local::FOLDER)));
            confined.map(|()| received.into_iter().for_each(|order| spawn(order, &shared.waiters)))
        })?;
        Ok(spawners.entry(name).or_insert(orders).clone())
    }

    /// `streams` become its standard input, output and error.
    pub(super) async fn spawn(
        &self,
        launch: Launch<'_>,
        streams: [OwnedFd; 3],
    ) -> io::Result<Process> {
        let cgroup = Cgroup::create(
            self.0.started.fetch_add(1, Ordering::Relaxed),
            self.0.confinement.processes_per_command(),
        )?;
        let (mut command, [stdin, stdout, stderr]) =
            (launcher::command(&launch, &self.0.environment, &cgroup.processes_file()), streams);
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        let ((reply, process), unconfined) =
            (oneshot::channel(), || io::Error::other("the workload could not be confined"));
        self.spawner(launch.manifest.map(|(name, _)| name.as_str()))?
            .send((command, cgroup, reply))
            .map_err(|_| unconfined())?;
        process.await.map_err(|_| unconfined())??.0.take().ok_or_else(unconfined)
    }
}

fn spawn((mut command, cgroup, reply): Order, waiters: &Waiters) {
    // Held across the spawn, so that the child cannot be reaped before it has a waiter.
    let mut waiters = lock(waiters);
    let process = command.spawn().map(|child| {
        let (pid, (waiter, status)) = (Pid::from_child(&child), watch::channel(None));
        waiters.insert(pid, waiter);
        Unclaimed(Some(Process { pid, cgroup, status }))
    });
    drop(command);
    drop(reply.send(process));
}

fn reap(waiters: &Waiters) {
    let mut waiters = lock(waiters);
    while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
        if let Some(waiter) = waiters.remove(&pid) {
            waiter.send_replace(Some(status));
        }
    }
}

impl Process {
    /// Signals its process group, unless it was reaped: its ID may then be another's.
    pub(super) fn signal(&self, signal: Signal) {
        // The launcher may not have made the group yet.
        if self.status.borrow().is_none()
            && rustix::process::kill_process_group(self.pid, signal).is_err()
        {
            let _ = rustix::process::kill_process(self.pid, signal);
        }
    }

    pub(super) fn kill(&self) {
        self.signal(Signal::KILL);
        self.cgroup.kill();
    }

    /// Waits until none of its processes is left.
    pub(super) async fn all_gone(&self) -> io::Result<()> {
        self.cgroup.emptied().await
    }

    pub(super) async fn exit(&self) -> ExecExit {
        let status =
            self.status.clone().wait_for(Option::is_some).await.ok().and_then(|status| *status);
        let code = match status.map(|status| (status.exit_status(), status.terminating_signal())) {
            Some((Some(code), _)) => code.cast_unsigned(),
            status => {
                SIGNALLED
                    + status.and_then(|(_, signal)| signal).unwrap_or_default().cast_unsigned()
            }
        };
        let failed = code != 0;
        ExecExit {
            code,
            timed_out: false,
            out_of_memory: failed && self.cgroup.ran_out_of_memory(),
            out_of_processes: failed && self.cgroup.ran_out_of_processes(),
        }
    }
}

/// The workload must own its streams, or it could not open `/dev/stdout` and its kin.
pub(super) fn give_to_workload(stream: impl Into<OwnedFd>) -> io::Result<OwnedFd> {
    let stream = stream.into();
    rustix::fs::fchown(
        &stream,
        Some(Uid::from_raw(WORKLOAD_UID)),
        Some(Gid::from_raw(WORKLOAD_UID)),
    )?;
    Ok(stream)
}

/// Kills every process but the attester.
pub(crate) fn kill_all() {
    // rustix negates the ID, and kill(2) reads -1 as every process but PID 1.
    let _ = rustix::process::kill_process_group(Pid::INIT, Signal::KILL);
}
