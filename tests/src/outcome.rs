//! Running a command to completion, and checking its result.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use crate::{LONG_TIMEOUT, built, default_timeout, eventually_within};

/// A command that is running. Its streams are files, so it never waits for the test.
pub struct Run {
    child: Child,
    stdout: File,
    stderr: File,
    timeout: Duration,
}

impl Run {
    /// Starts `command` with `stdin` as its input.
    pub fn start(command: &mut Command, stdin: &[u8]) -> Self {
        let [mut input, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
        input.write_all(stdin).and_then(|()| input.rewind()).unwrap();
        command
            .env("SEALROOM_PROGRAMS", built(""))
            .stdin(input)
            .stdout(stdout.try_clone().unwrap())
            .stderr(stderr.try_clone().unwrap());
        Self { child: command.spawn().unwrap(), stdout, stderr, timeout: default_timeout() }
    }

    /// Gives each wait for this command the [`LONG_TIMEOUT`].
    pub fn slow(mut self) -> Self {
        self.timeout = LONG_TIMEOUT;
        self
    }

    /// Its process ID.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits until the command has written something to standard output.
    #[track_caller]
    pub fn await_output(&self) {
        self.while_running("the command prints", || {
            (self.stdout.metadata().unwrap().len() > 0).then_some(())
        });
    }

    /// Waits until standard output or error contains `text`.
    #[track_caller]
    pub fn await_text(&self, text: &str) {
        let contains = |file| so_far(file).unwrap().contains(text);
        self.while_running(&format!("the command prints {text:?}"), || {
            (contains(&self.stdout) || contains(&self.stderr)).then_some(())
        });
    }

    /// Waits for a whole line on standard output.
    #[track_caller]
    pub fn first_line(&mut self) -> String {
        self.while_running("the command prints a line", || {
            Some(so_far(&self.stdout).unwrap().split_once('\n')?.0.to_owned())
        })
    }

    /// Polls `probe`, and fails at once if the command has exited without satisfying it.
    #[track_caller]
    fn while_running<T>(&self, what: &str, probe: impl Fn() -> Option<T>) -> T {
        let found = eventually_within(self.timeout, what, || {
            // Checked first, so that the probe sees all that an exited command wrote.
            let has_exited = self.has_exited();
            let found = probe();
            (found.is_some() || has_exited).then_some(found)
        });
        let Some(found) = found else {
            panic!("waited until {what}, but it exited after writing:\n{}", self.last_output())
        };
        found
    }

    /// Does not reap the process, so its ID stays safe to signal.
    fn has_exited(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), options).unwrap().is_some()
    }

    /// The ends of standard output and standard error.
    fn last_output(&self) -> String {
        let ends = [&self.stdout, &self.stderr].map(|file| {
            let text = so_far(file).unwrap_or_default();
            text[text.floor_char_boundary(text.len().saturating_sub(8192))..].to_owned()
        });
        ends.join("\n")
    }

    /// Waits until the command exits.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        let status =
            eventually_within(self.timeout, "the command exits", || self.child.try_wait().unwrap());
        let [stdout, stderr] = [&mut self.stdout, &mut self.stderr].map(|file| {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
            bytes
        });
        Outcome {
            code: status.code(),
            stdout,
            stderr: String::from_utf8_lossy(&stderr).into_owned(),
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        // Only its output tells where a command hangs.
        if std::thread::panicking() && matches!(self.child.try_wait(), Ok(None)) {
            eprintln!("process {} still runs, and last wrote:\n{}", self.pid(), self.last_output());
        }
        drop(self.child.kill());
        drop(self.child.wait());
    }
}

/// Opens the file anew, since a seek would move the offset at which the command writes.
fn so_far(file: &File) -> std::io::Result<String> {
    let bytes = std::fs::read(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// A command that has ended.
#[must_use]
pub struct Outcome {
    /// Its exit code, unless a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: String,
}

impl Outcome {
    /// Asserts success, and returns the output without its last line end.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        String::from_utf8_lossy(&self.stdout).trim_end().to_owned()
    }

    /// Asserts success, and parses the output.
    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts a failure with no output whose message contains `cause`, and returns the message.
    #[track_caller]
    pub fn fails(self, cause: &str) -> String {
        assert!(self.code.is_some_and(|code| code != 0), "exit {:?}: {}", self.code, self.stderr);
        assert!(self.stderr.contains(cause), "expected {cause:?} in: {}", self.stderr);
        assert_eq!(String::from_utf8_lossy(&self.stdout), "");
        self.stderr
    }
}
