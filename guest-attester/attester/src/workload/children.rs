//! Starting confined processes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::OwnedFd;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use rustix::process::{Pid, Signal};
use sealroom_guest_boot::{Confinement, View, WORKLOAD_ROOT};
use sealroom_proto::v1::ExecExit;
use tokio::sync::oneshot;

use super::cgroups::Cgroup;
use super::launcher::{self, Launch, Plan, USUAL_USER};
use crate::lock;
use crate::network::Network;
use crate::reaper::{Child, Reaper};
use crate::verifier::Verifier;

type SpawnRequest = (Command, Arc<Cgroup>, View, oneshot::Sender<io::Result<KillOnDrop>>);

/// Kills the process if the call that asked for it was cancelled before it could take it.
struct KillOnDrop(Option<Process>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(Process::kill);
    }
}

#[derive(Clone)]
pub(super) struct Children(Arc<Shared>);

struct Shared {
    confinement: Arc<Confinement>,
    network: Arc<Network>,
    verifier: Arc<Verifier>,
    reaper: Reaper,
    /// One thread for each command manifest (a named list of what a command may use), and one for commands
    /// without a manifest.
    spawners: Mutex<BTreeMap<Option<String>, mpsc::Sender<SpawnRequest>>>,
    /// For every command.
    environment: BTreeMap<String, String>,
    started: AtomicU64,
}

/// A child and all that it starts.
#[derive(Clone)]
pub(super) struct Process {
    child: Child,
    cgroup: Arc<Cgroup>,
    view: View,
}

impl Children {
    pub(super) fn start(
        confinement: Arc<Confinement>,
        network: Arc<Network>,
        verifier: Arc<Verifier>,
        environment: BTreeMap<String, String>,
        reaper: Reaper,
    ) -> io::Result<Self> {
        Ok(Self(Arc::new(Shared {
            confinement,
            network,
            verifier,
            reaper,
            spawners: Mutex::default(),
            environment,
            started: AtomicU64::new(0),
        })))
    }

    fn spawner(&self, manifest: Option<&str>) -> io::Result<mpsc::Sender<SpawnRequest>> {
        let namespace = self.0.network.namespace(manifest)?;
        let mut spawners = lock(&self.0.spawners);
        let name = manifest.map(str::to_owned);
        if let Some(spawner) = spawners.get(&name) {
            return Ok(spawner.clone());
        }
        let (requests, received) = mpsc::channel();
        let shared = Arc::clone(&self.0);
        let is_isolated = name.is_some();
        // Children inherit their confinement from this thread. If that fails, it starts none.
        std::thread::Builder::new().spawn(move || {
            let confined =
                shared.confinement.apply_to_children(is_isolated.then_some(&namespace.network));
            confined
                .map(|()| received.into_iter().for_each(|request| spawn(request, &shared.reaper)))
        })?;
        Ok(spawners.entry(name).or_insert(requests).clone())
    }

    /// Whether `process` has powers that a command would not get now.
    pub(super) fn has_outlived_its_rules(&self, process: &Process) -> bool {
        process.view == View::Writable && view(&self.0.verifier) != View::Writable
    }

    /// The variables that follow the rules and the secrets, for a command without a manifest.
    pub(super) fn current_variables(&self) -> io::Result<BTreeMap<String, String>> {
        self.0.network.current_variables(None)
    }

    /// `streams` become its standard input, output and error.
    pub(super) async fn spawn(
        &self,
        launch: Launch<'_>,
        streams: [OwnedFd; 3],
    ) -> io::Result<Process> {
        // A manifest lets its command read the image, so that must hold nothing of the workload's.
        let view = if launch.manifest.is_some() { View::Isolated } else { view(&self.0.verifier) };
        let own = &self.0.confinement.settings().user.name;
        if view != View::Writable && !["", USUAL_USER, own].contains(&launch.user) {
            let cause = format!(
                "under restricting command rules or a manifest, the system is read-only and every command runs as {own}"
            );
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, cause));
        }
        let confinement = Arc::clone(&self.0.confinement);
        let entrance = tokio::task::spawn_blocking(move || confinement.entrance(view)).await??;
        let cgroup = Cgroup::create(
            self.0.started.fetch_add(1, Ordering::Relaxed),
            self.0.confinement.processes_per_command(),
        )?;
        let plan = Plan::new(
            &launch,
            self.0.confinement.settings(),
            view,
            entrance,
            cgroup.processes_file(),
        );
        let mut environment = self.0.environment.clone();
        environment.extend(self.0.network.current_variables(launch.manifest.map(|(_, it)| it))?);
        let mut command = launcher::command(&launch, &plan, &environment);
        let [stdin, stdout, stderr] = streams;
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        let (reply, process) = oneshot::channel();
        let unconfined = || io::Error::other("the workload could not be confined");
        self.spawner(launch.manifest.map(|(name, _)| name.as_str()))?
            .send((command, cgroup, view, reply))
            .map_err(|_| unconfined())?;
        process.await.map_err(|_| unconfined())??.0.take().ok_or_else(unconfined)
    }
}

/// What a command or a file call sees if it starts now. Rules that restrict a program by its name would mean
/// nothing if the workload could replace the programs that they allow.
pub(super) fn view(verifier: &Verifier) -> View {
    let is_restricted =
        verifier.is_locked() || verifier.policy().borrow().rules.commands.is_restricting();
    if is_restricted { View::ReadOnly } else { View::Writable }
}

fn spawn((command, cgroup, view, reply): SpawnRequest, reaper: &Reaper) {
    let process =
        reaper.spawn(command).map(|child| KillOnDrop(Some(Process { child, cgroup, view })));
    drop(reply.send(process));
}

impl Process {
    /// Signals the child's process group, unless the child has exited.
    pub(super) fn signal(&self, signal: Signal) {
        // The launcher, which runs in the child before the command does, may not have made the group yet.
        if let Some(pid) = self.child.pid()
            && rustix::process::kill_process_group(pid, signal).is_err()
        {
            let _ = rustix::process::kill_process(pid, signal);
        }
    }

    /// The IDs of all that runs now.
    pub(super) fn members(&self) -> BTreeSet<i32> {
        self.cgroup.processes()
    }

    /// Interrupts the child, and those of its process group that are not among the `earlier` members.
    pub(super) fn interrupt(&self, earlier: &BTreeSet<i32>) {
        let Some(own) = self.child.pid() else { return };
        let members = self.members();
        let later = members.difference(earlier).copied().filter_map(Pid::from_raw);
        let in_group = |pid: &Pid| *pid != own && rustix::process::getpgid(Some(*pid)) == Ok(own);
        for pid in [own].into_iter().chain(later.filter(in_group)) {
            let _ = rustix::process::kill_process(pid, Signal::INT);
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
        let code = self.child.exit_code().await;
        let failed = code != 0;
        ExecExit {
            code,
            timed_out: false,
            out_of_memory: failed && self.cgroup.ran_out_of_memory(),
            out_of_processes: failed && self.cgroup.ran_out_of_processes(),
        }
    }
}

/// Lets the launcher give the stream to the command's user.
pub(super) fn give_to_workload(stream: impl Into<OwnedFd>) -> io::Result<OwnedFd> {
    let stream = stream.into();
    std::os::unix::fs::fchown(&stream, Some(WORKLOAD_ROOT), Some(WORKLOAD_ROOT)).map(|()| stream)
}

/// Kills every process but the attester.
pub(crate) fn kill_all() {
    // rustix negates the ID, and kill(2) reads -1 as every process but PID 1.
    let _ = rustix::process::kill_process_group(Pid::INIT, Signal::KILL);
}
