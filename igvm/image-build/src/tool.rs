//! Running other programs.

use std::env;
use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::process::{ChildStdout, Command, Stdio};

use crate::error::BuildError;

/// How many of a failed program's last lines go into the error.
const COMPLAINT_LINES: usize = 8;
/// A longer line is relayed in pieces.
const MAX_LINE_BYTES: u64 = 4096;

/// Runs `command` to do `task`, and returns its output.
pub(crate) fn run(command: &mut Command, task: impl Display) -> Result<Vec<u8>, BuildError> {
    stream(command, task, |stdout| {
        let mut output = Vec::new();
        stdout.read_to_end(&mut output).map(|_| output)
    })
}

/// Runs `command` to do `task`, while `read` takes its output.
pub(crate) fn stream<T>(
    command: &mut Command,
    task: impl Display,
    read: impl FnOnce(&mut ChildStdout) -> io::Result<T>,
) -> Result<T, BuildError> {
    supervise(command, read).map_err(|cause| failure(task, cause))
}

/// Runs `command` to do `task`, and hands `show` each line of its output and its errors as it comes.
pub(crate) fn relay(
    command: &mut Command,
    task: impl Display,
    mut show: impl FnMut(&str),
) -> Result<(), BuildError> {
    let program = command.get_program().display().to_string();
    let mut run = || {
        let (reader, writer) = io::pipe()?;
        let child = command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn();
        // The command holds the pipe's other end until it is given another.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let mut child = child?;
        let (mut reader, mut line) = (BufReader::new(reader), Vec::new());
        while reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).unwrap_or(0) > 0 {
            show(String::from_utf8_lossy(&line).trim_end());
            line.clear();
        }
        drop(reader);
        child.wait()
    };
    match run() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(failure(task, format_args!("{program} ({status}); its output says why"))),
        Err(cause) => Err(failure(task, format_args!("{program}: {cause}"))),
    }
}

/// Like [`run`], for a program that may hang after a message that starts with `fatal`.
pub(crate) fn run_unless(
    fatal: &str,
    command: &mut Command,
    task: impl Display,
) -> Result<(), BuildError> {
    let program = command.get_program().display().to_string();
    let mut run = || {
        let command = command.env("LC_ALL", "C").stdin(Stdio::null()).stdout(Stdio::null());
        let mut child = command.stderr(Stdio::piped()).spawn()?;
        let messages = BufReader::new(child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?);
        let mut last = String::new();
        for line in messages.split(b'\n').map_while(Result::ok).filter(|line| !line.is_empty()) {
            last = String::from_utf8_lossy(&line).into_owned();
            if last.starts_with(fatal) {
                child.kill()?;
                break;
            }
        }
        io::Result::Ok((child.wait()?, last))
    };
    match run() {
        Ok((status, last)) if status.success() && !last.starts_with(fatal) => Ok(()),
        Ok((status, last)) => Err(failure(task, format_args!("{program} ({status}): {last}"))),
        Err(cause) => Err(failure(task, format_args!("{program}: {cause}"))),
    }
}

pub(crate) fn is_installed(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

pub(crate) fn failure(task: impl Display, complaint: impl Display) -> BuildError {
    BuildError::Tool { task: task.to_string(), complaint: complaint.to_string() }
}

fn supervise<T>(
    command: &mut Command,
    read: impl FnOnce(&mut ChildStdout) -> io::Result<T>,
) -> io::Result<T> {
    let program = command.get_program().display().to_string();
    // A file never fills up and stalls the program, as a second pipe would.
    let mut stderr = tempfile::tempfile()?;
    let mut child = command
        .env("LC_ALL", "C")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(stderr.try_clone()?)
        .spawn()
        .map_err(|cause| io::Error::other(format!("{program}: {cause}")))?;
    let mut stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let result = read(&mut stdout);
    let drained = io::copy(&mut stdout, &mut io::sink());
    drop(stdout);
    let status = child.wait()?;
    if status.success() {
        return drained.and(result);
    }

    let mut messages = Vec::new();
    stderr.rewind()?;
    stderr.read_to_end(&mut messages)?;
    let messages = String::from_utf8_lossy(&messages);
    let lines: Vec<_> = messages.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let last = lines[lines.len().saturating_sub(COMPLAINT_LINES)..].join("; ");
    Err(io::Error::other(format!("{program} ({status}): {last}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn a_failure_names_the_task_the_status_and_the_complaint() {
        assert_eq!(run(&mut shell("echo a; echo b >&2"), "talk").unwrap(), b"a\n");
        let failed = run(&mut shell("printf 'no\\n\\n\\033way' >&2; exit 3"), "talk");
        assert_eq!(
            failed.unwrap_err().to_string(),
            "cannot talk: sh (exit status: 3): no; \\u{1b}way"
        );
        let missing = run(&mut Command::new("/no/such/tool"), "talk").unwrap_err();
        assert!(missing.to_string().contains("/no/such/tool"));
    }

    #[test]
    fn a_program_that_hangs_after_a_fatal_message_is_ended() {
        run_unless("<E>", &mut shell("echo '<W> odd' >&2"), "write").unwrap();
        let mut hanging = shell("echo '<E> no space' >&2; exec sleep 9999");
        let failed = run_unless("<E>", &mut hanging, "write").unwrap_err();
        assert!(failed.to_string().ends_with("<E> no space"), "{failed}");
    }

    #[test]
    fn a_reader_that_gives_up_keeps_its_own_error() {
        let mut talkative = shell("head -c 300000 /dev/zero; head -c 300000 /dev/zero >&2");
        let failed = stream::<()>(&mut talkative, "talk", |_| Err(io::Error::other("enough")));
        assert_eq!(failed.unwrap_err().to_string(), "cannot talk: enough");
    }
}
