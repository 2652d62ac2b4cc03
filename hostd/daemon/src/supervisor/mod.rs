//! The supervisor: one small process for each VM. It is the VM's parent, and the host's end of the
//! guest's channel (the multiplexed serial link that carries all its traffic).
//!
//! It outlives hostd, so a sandbox keeps running and renewing its identity while hostd restarts.
//! The VM dies with its supervisor.

mod channel;
mod console;
mod machine;
mod meter;
pub(crate) mod protocol;

use std::convert::Infallible;
use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use sealroom_channel::{Opener, Purpose};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Notify, watch};

use self::machine::Machine;
use self::protocol::{CONTROL, End, KEEP_RUNNING, RESUME, Report, STOP, SUSPEND, VmSpec};
use crate::sockets;

const METER_INTERVAL: Duration = Duration::from_secs(5);
/// How long hostd gets to read the last status report.
const LAST_REPORT_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Supervisor {
    report: watch::Sender<Report>,
    opener: OnceLock<Opener>,
    /// Set once a client has the VM. It then keeps running when hostd disconnects.
    is_kept: AtomicBool,
    is_suspended: watch::Sender<bool>,
    stop: Notify,
}

/// Standard input is a control connection, and standard output the listening socket.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn main() -> anyhow::Result<()> {
    let control = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let listener =
        std::os::unix::net::UnixListener::from(io::stdout().as_fd().try_clone_to_owned()?);
    control.set_nonblocking(true).and_then(|()| listener.set_nonblocking(true))?;
    let mut control = BufReader::new(UnixStream::from_std(control)?);
    let mut line = String::new();
    control.read_line(&mut line).await?;
    let spec: VmSpec = serde_json::from_str(&std::mem::take(&mut line))?;

    let supervisor = Arc::new(Supervisor::default());
    let start = Instant::now();
    let first_control = tokio::spawn(Arc::clone(&supervisor).control(control));
    tokio::spawn(Arc::clone(&supervisor).listen(UnixListener::from_std(listener)?));
    let end = supervisor
        .run(&spec, start)
        .await
        .unwrap_or_else(|error| End { reason: format!("{error:#}"), ..End::default() });
    spec.cgroup.remove();
    let removed = std::fs::remove_dir_all(&spec.folder);
    supervisor.report.send_modify(|report| {
        report.reading = meter::read(start, &[]);
        report.end = Some(end);
    });
    drop(
        tokio::time::timeout(LAST_REPORT_DEADLINE, async {
            tokio::join!(first_control, supervisor.report.closed())
        })
        .await,
    );
    Ok(removed?)
}

impl Supervisor {
    async fn run(&self, spec: &VmSpec, start: Instant) -> anyhow::Result<End> {
        let shutdown = sealroom_rpc::shutdown_signal()?;
        let (mut machine, channel) = Machine::start(spec)?;
        let processes = machine.processes();
        let reason = tokio::select! {
            biased;
            () = self.stop.notified() => "hostd stopped the VM".to_owned(),
            () = shutdown => "the VM's supervisor was told to stop".to_owned(),
            reason = machine.failure() => reason,
            Err(error) = channel::relay(channel, spec, &self.report, &self.opener) => format!("{error:#}"),
            never = self.meter(start, &processes) => match never {},
            never = self.suspend_on_request(&processes) => match never {},
        };
        let has_greeted = self.report.borrow().id.is_some();
        let reason = if has_greeted {
            reason
        } else {
            format!("the guest never greeted the host: {reason}")
        };
        Ok(machine.stop(reason).await)
    }

    async fn meter(&self, start: Instant, processes: &[u32]) -> Infallible {
        loop {
            tokio::time::sleep(METER_INTERVAL).await;
            self.report.send_modify(|report| report.reading = meter::read(start, processes));
        }
    }

    async fn suspend_on_request(&self, processes: &[u32]) -> Infallible {
        let mut wanted = self.is_suspended.subscribe();
        loop {
            for (state, signal) in [(true, Signal::STOP), (false, Signal::CONT)] {
                drop(wanted.wait_for(|it| *it == state).await);
                for pid in processes.iter().filter_map(|id| Pid::from_raw(id.cast_signed())) {
                    // It fails only for a process that has ended, which ends the VM.
                    let _ = rustix::process::kill_process(pid, signal);
                }
            }
        }
    }

    async fn listen(self: Arc<Self>, listener: UnixListener) -> Infallible {
        let serve = |purpose, hostd| {
            let supervisor = Arc::clone(&self);
            async move {
                if purpose == CONTROL {
                    return supervisor.control(BufReader::new(hostd)).await;
                }
                let inward = [Purpose::Client, Purpose::FromPeer]
                    .into_iter()
                    .find(|it| *it as u8 == purpose);
                if let Some((opener, purpose)) = supervisor.opener.get().zip(inward)
                    && let Ok(guest) = opener.open(purpose).await
                {
                    sockets::relay(hostd, guest).await;
                }
            }
        };
        sockets::serve(listener, serve).await
    }

    async fn control(self: Arc<Self>, hostd: BufReader<UnixStream>) {
        let (mut commands, mut reports) = tokio::io::split(hostd);
        let mut changes = self.report.subscribe();
        let read_commands = async {
            while let Ok(command) = commands.read_u8().await {
                match command {
                    KEEP_RUNNING => self.is_kept.store(true, Ordering::Relaxed),
                    SUSPEND | RESUME => drop(self.is_suspended.send_replace(command == SUSPEND)),
                    STOP => self.stop.notify_one(),
                    _ => {}
                }
            }
        };
        let write_reports = async {
            loop {
                let report = changes.borrow_and_update().clone();
                let line = serde_json::to_string(&report).ok()? + "\n";
                // A failed write is ignored: commands that hostd sent before it exited must still
                // be read.
                drop(reports.write_all(line.as_bytes()).await);
                if report.end.is_some() {
                    return Some(());
                }
                changes.changed().await.ok()?;
            }
        };
        tokio::select! {
            () = read_commands => {}
            _ = write_reports => {}
        }
        if !self.is_kept.load(Ordering::Relaxed) {
            self.stop.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_vm_is_stopped_and_continued_on_request() {
        let vm =
            tokio::process::Command::new("sleep").arg("600").kill_on_drop(true).spawn().unwrap();
        let processes = [vm.id().unwrap()];
        let supervisor = Arc::new(Supervisor::default());
        let (mut hostd, control) = UnixStream::pair().unwrap();
        tokio::spawn(Arc::clone(&supervisor).control(BufReader::new(control)));
        let status = || std::fs::read_to_string(format!("/proc/{}/status", processes[0])).unwrap();
        let requests = async {
            for command in [SUSPEND, RESUME, SUSPEND, RESUME] {
                hostd.write_u8(command).await.unwrap();
                while status().contains("(stopped)") != (command == SUSPEND) {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
            }
        };
        tokio::select! {
            never = supervisor.suspend_on_request(&processes) => match never {},
            done = tokio::time::timeout(Duration::from_secs(120), requests) => done.unwrap(),
        }
    }
}
