//! One `sealroom dev` stack (a local verifier and hostd) in a folder of its own.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use rustix::process::Signal;
use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::{Outcome, Run, built, eventually, processes_under, processor_time};

/// Shell scripts that a dishonest host runs in place of its programs. `$REAL` is the program, and
/// `$DIR` the test's folder.
#[derive(Default)]
pub struct Wrappers<'a> {
    /// In place of QEMU.
    pub qemu: Option<&'a str>,
    /// In place of the simulated security processor.
    pub simulator: Option<&'a str>,
}

/// A running stack. Dropping it takes it down.
pub struct Stack {
    folder: TempDir,
    reserved_ports: Mutex<Vec<TcpSocket>>,
    is_slow: bool,
}

impl Stack {
    /// An honest stack.
    pub fn up() -> Self {
        Self::up_with(&Wrappers::default())
    }

    /// An honest stack whose trust domain has this name.
    pub fn named(domain: &str) -> Self {
        Self::start_with(&Wrappers::default(), &["--trust-domain", domain])
    }

    /// Another trust domain that accepts the evidence of `other`'s host.
    pub fn on_the_chip_of(other: &Self, domain: &str) -> Self {
        let stack = Self::empty();
        fs::create_dir_all(stack.path("state/hostd")).unwrap();
        fs::copy(other.path("state/hostd/simulator.key"), stack.path("state/hostd/simulator.key"))
            .unwrap();
        stack.run(&["dev", "up", "--state", &stack.path("state"), "--trust-domain", domain]).ok();
        stack
    }

    /// A folder with no stack in it yet.
    pub fn empty() -> Self {
        // The space and the comma are there to trip careless quoting.
        let folder = tempfile::Builder::new().prefix("sealroom test,").tempdir().unwrap();
        Self { folder, reserved_ports: Mutex::default(), is_slow: false }
    }

    /// Gives each later `sealroom` command of this stack the [`crate::LONG_TIMEOUT`].
    pub fn slow(mut self) -> Self {
        self.is_slow = true;
        self
    }

    /// An honest stack that keeps one warm guest (booted ahead of time), as `dev up` does by default.
    pub fn warm() -> Self {
        Self::with_pools_of(1)
    }

    /// The same with `count` warm guests in each pool.
    pub fn with_pools_of(count: u8) -> Self {
        Self::start_with(&Wrappers::default(), &["--warm", &count.to_string()])
    }

    /// A stack whose host runs `wrappers`.
    pub fn up_with(wrappers: &Wrappers<'_>) -> Self {
        Self::start_with(wrappers, &[])
    }

    fn start_with(wrappers: &Wrappers<'_>, flags: &[&str]) -> Self {
        let stack = Self::empty();
        stack.bring_up(wrappers, flags);
        stack
    }

    pub(crate) fn bring_up(&self, wrappers: &Wrappers<'_>, flags: &[&str]) {
        let mut up = self.command(&["dev", "up", "--state"]);
        up.arg(self.state()).args(flags);
        let programs = [
            ("qemu", wrappers.qemu, "qemu-system-x86_64".into()),
            ("simulator", wrappers.simulator, built("sealroom-simulator")),
        ];
        for (name, body, real) in programs {
            let Some(body) = body else { continue };
            let script = format!(
                "#!/bin/bash\nREAL='{}' DIR='{}'\n{body}\n",
                real.display(),
                self.folder().display()
            );
            // Written by a child: a file that this process has open while another test forks cannot be run.
            Run::start(
                Command::new("install").arg("/dev/stdin").arg(self.path(name)),
                script.as_bytes(),
            )
            .finish()
            .ok();
            up.arg(format!("--{name}")).arg(self.path(name));
        }
        Run::start(&mut up, b"").finish().ok();
    }

    /// The test's folder.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A path in the test's folder, as text.
    pub fn path(&self, name: &str) -> String {
        self.folder().join(name).into_os_string().into_string().unwrap()
    }

    /// The stack's state folder.
    pub fn state(&self) -> PathBuf {
        self.folder().join("state")
    }

    /// `sealroom`, configured for this stack.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(built("sealroom"));
        command.env("SEALROOM_CONFIG", self.state().join("client.toml")).args(arguments);
        // The tests wrap QEMU, and must do the same on a machine that has KVM.
        command.env("SEALROOM_BACKEND", "emulated");
        // Most tests count VMs or tamper with the next boot.
        command.env("SEALROOM_WARM", "0");
        command
    }

    /// Starts `sealroom`. An image build always gets the [`crate::LONG_TIMEOUT`].
    pub fn start(&self, arguments: &[&str]) -> Run {
        self.start_with_input(b"", arguments)
    }

    fn start_with_input(&self, stdin: &[u8], arguments: &[&str]) -> Run {
        let run = Run::start(&mut self.command(arguments), stdin);
        if self.is_slow || arguments.starts_with(&["image", "build"]) { run.slow() } else { run }
    }

    /// Runs `sealroom`.
    pub fn run(&self, arguments: &[&str]) -> Outcome {
        self.start(arguments).finish()
    }

    /// Runs `sealroom` with input.
    pub fn pipe(&self, stdin: &[u8], arguments: &[&str]) -> Outcome {
        self.start_with_input(stdin, arguments).finish()
    }

    /// Runs `dev up` or `dev down`.
    pub fn dev(&self, direction: &str) -> Outcome {
        self.run(&["dev", direction, "--state", &self.path("state")])
    }

    /// Runs `sealroom-verifier` on this stack's state.
    pub fn verifier(&self, arguments: &[&str]) -> Outcome {
        let mut command = Command::new(built("sealroom-verifier"));
        Run::start(command.arg("--state").arg(self.state().join("verifier")).args(arguments), b"")
            .finish()
    }

    /// Where its verifier serves public documents.
    pub fn web(&self) -> String {
        fs::read_to_string(self.state().join("web-address")).unwrap()
    }

    /// Makes this stack's verifier federate with that of `other`.
    pub fn federate_with(&self, other: &Self) {
        let url = other.web() + "/spiffe/bundle";
        self.verifier(&["federate", "--url", &url, "--trust", &other.path("state/trust.pem")]).ok();
    }

    /// Creates a workload on the default image, with the secret `key`.
    pub fn workload(&self, name: &str, key: &str) {
        self.run(&["workload", "create", name]).ok();
        self.pipe(key.as_bytes(), &["secret", "put", "key", "--workload", name]).ok();
    }

    /// Runs `sandbox create`.
    pub fn create(&self, workload: &str) -> Outcome {
        // A call that hangs ends with the sandbox.
        let lifetime = crate::in_ci_or_soak("1800", "3600");
        self.run(&["sandbox", "create", "--workload", workload, "--lifetime", lifetime])
    }

    /// Runs a shell script in a sandbox.
    pub fn sh(&self, id: &str, script: &str) -> Outcome {
        self.run(&["sandbox", "exec", id, "--", "sh", "-c", script])
    }

    /// Like [`Self::sh`], as the workload's root.
    pub fn sh_as_root(&self, id: &str, script: &str) -> Outcome {
        self.run(&["sandbox", "exec", id, "--user", "root", "--", "sh", "-c", script])
    }

    /// The folder of the one image that hostd has stored.
    pub fn stored_image(&self) -> PathBuf {
        let images: Vec<_> = fs::read_dir(self.state().join("hostd/images")).unwrap().collect();
        let [image] = images.try_into().unwrap();
        image.unwrap().path()
    }

    /// Runs `sandbox VERB ID ARGUMENTS`.
    pub fn sandbox(&self, verb: &str, id: &str, arguments: &[&str]) -> Outcome {
        self.run(&[&["sandbox", verb, id], arguments].concat())
    }

    /// The ID of this stack's one process whose command line contains `word`.
    pub fn only(&self, word: &str) -> u32 {
        eventually(word, || <[u32; 1]>::try_from(self.processes(word)).ok())[0]
    }

    /// Ends one of its processes, and returns whether that was still there. A daemon's ports are
    /// kept for its successor, or another test could be given them meanwhile.
    pub fn end(&self, pid: u32, signal: Signal) -> bool {
        let host = self.hostd_addresses();
        let of_host =
            ["address", "peers", "metrics"].map(|it| host[it].as_str().unwrap().to_owned());
        let of_verifier = ["clients", "guests", "web"].map(|it| self.verifier_address(it));
        let was_there = crate::processes::end(pid, signal);
        for address in of_host.iter().chain(&of_verifier) {
            // Bound but not listening, the socket refuses connections, yet lets a daemon bind the same port.
            let socket = TcpSocket::new_v4().unwrap();
            socket.set_reuseaddr(true).unwrap();
            if socket.bind(address.parse().unwrap()).is_ok() {
                self.reserved_ports.lock().unwrap().push(socket);
            }
        }
        was_there
    }

    /// Kills its one process whose command line contains `word`.
    pub fn kill(&self, word: &str) {
        assert!(self.end(self.only(word), Signal::KILL));
    }

    /// Ends hostd with `signal`, has `edit` change its configuration, and starts it again.
    pub fn restart_hostd(&self, signal: Signal, edit: impl FnOnce(String) -> String) -> Run {
        assert!(self.end(self.only("sealroom-hostd"), signal));
        let path = self.path("state/hostd/hostd.toml");
        let ready = self.hostd_addresses();
        let mut config = fs::read_to_string(&path).unwrap();
        for (key, name) in [("listen", "address"), ("listen_metrics", "metrics")] {
            config = config
                .replace(&format!("{key} = \"127.0.0.1:0\""), &format!("{key} = {}", ready[name]));
        }
        fs::write(&path, edit(config)).unwrap();
        let mut hostd = self.start(&["hostd", "serve", "--config", &path]);
        hostd.first_line();
        hostd
    }

    /// The JSON that hostd printed when it was ready.
    pub fn hostd_addresses(&self) -> serde_json::Value {
        fs::read_to_string(self.path("state/hostd/hostd.json")).unwrap().parse().unwrap()
    }

    /// The address of the verifier's listener for `clients`, `guests` or the `web`.
    pub fn verifier_address(&self, listener: &str) -> String {
        let ready: serde_json::Value =
            fs::read_to_string(self.path("state/verifier.json")).unwrap().parse().unwrap();
        ready[listener].as_str().unwrap().replace("https://localhost", "127.0.0.1")
    }

    /// The sum of hostd's samples of `name` whose labels hold `label`.
    pub fn host_metric(&self, name: &str, label: &str) -> f64 {
        let mut socket =
            TcpStream::connect(self.hostd_addresses()["metrics"].as_str().unwrap()).unwrap();
        socket.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
        let text = std::io::read_to_string(socket).unwrap();
        let name = format!("sealroom_hostd_{name}");
        let samples = text
            .lines()
            .filter(|line| line.split(['{', ' ']).next() == Some(&name) && line.contains(label));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    /// Waits until hostd has this many VMs that are `warm` and ready, or `held` by clients.
    pub fn await_vms(&self, state: &str, count: u8) {
        eventually(&format!("{count} VMs are {state}"), || {
            (self.host_metric("vms", &format!("state=\"{state}\"")) == f64::from(count))
                .then_some(())
        });
    }

    /// Waits until `count` warm guests are ready, and have finished what they do ahead of a claim. Only their use
    /// of the processor shows that.
    pub fn await_idle_pool(&self, count: u8) {
        self.await_vms("warm", count);
        crate::eventually_within(crate::LONG_TIMEOUT, "the guests are idle", || {
            let vms = self.processes("qemu-system");
            let before = Vec::from_iter(vms.iter().copied().map(processor_time));
            std::thread::sleep(Duration::from_millis(1500));
            let is_idle = |(vm, before): (u32, Duration)| {
                // On a crowded machine, a busy guest gets little time too.
                processor_time(vm).saturating_sub(before) < Duration::from_millis(150)
                    && is_asleep(vm)
            };
            vms.into_iter().zip(before).all(is_idle).then_some(())
        });
    }

    /// This stack's processes whose command line contains `word`.
    pub fn processes(&self, word: &str) -> Vec<u32> {
        let all = processes_under(self.folder()).into_iter();
        all.filter(|(_, command)| command.contains(word)).map(|(pid, _)| pid).collect()
    }
}

fn is_asleep(pid: u32) -> bool {
    let mut threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.all(|it| fs::read_to_string(it.path().join("stat")).is_ok_and(|it| it.contains(") S ")))
}

impl Drop for Stack {
    fn drop(&mut self) {
        let down = self.run(&["dev", "down", "--discard", "--state", &self.path("state")]);
        if std::thread::panicking() {
            for log in ["verifier.log", "hostd/hostd.log"] {
                eprintln!(
                    "{log}:\n{}",
                    fs::read_to_string(self.state().join(log)).unwrap_or_default()
                );
            }
        } else {
            down.ok();
        }
    }
}
