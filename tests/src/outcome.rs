//! Running a command to its end, and what came of it.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::process::{Child, Command};

use crate::{built, eventually};

/// A command that is running. Its streams are files, so it never waits for the test.
pub struct Run {
    child: Child,
    stdout: File,
    stderr: File,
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
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    /// Its process ID.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits until it has written something to standard output.
    pub fn await_output(&self) {
        eventually("the command prints", || {
            (self.stdout.metadata().unwrap().len() > 0).then_some(())
        });
    }

    /// Waits until standard output or error holds `text`.
    pub fn await_text(&self, text: &str) {
        let holds = |file| so_far(file).unwrap().contains(text);
        eventually(text, || (holds(&self.stdout) || holds(&self.stderr)).then_some(()));
    }

    /// Waits for a whole line on standard output.
    pub fn first_line(&mut self) -> String {
        eventually("the command prints a line", || {
            assert!(
                self.child.try_wait().unwrap().is_none(),
                "it ended: {}",
                so_far(&self.stderr).unwrap()
            );
            Some(so_far(&self.stdout).unwrap().split_once('\n')?.0.to_owned())
        })
    }

    /// Waits for its end.
    pub fn finish(mut self) -> Outcome {
        let status = eventually("the command ends", || self.child.try_wait().unwrap());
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
            for file in [&self.stdout, &self.stderr] {
                let text = so_far(file).unwrap_or_default();
                let last = &text[text.floor_char_boundary(text.len().saturating_sub(8192))..];
                eprintln!("process {} still runs, and last wrote:\n{last}", self.child.id());
            }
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

    /// Asserts a failure with no output whose message holds `cause`, and returns the message.
    #[track_caller]
    pub fn fails(self, cause: &str) -> String {
        assert!(self.code.is_some_and(|code| code != 0), "exit {:?}: {}", self.code, self.stderr);
        assert!(self.stderr.contains(cause), "expected {cause:?} in: {}", self.stderr);
        assert_eq!(String::from_utf8_lossy(&self.stdout), "");
        self.stderr
    }
}
