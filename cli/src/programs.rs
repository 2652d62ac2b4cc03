//! The other executables, which this one starts and never links.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Context;

pub(crate) fn programs() -> anyhow::Result<PathBuf> {
    Ok(std::env::current_exe()?.parent().context("this program has no folder")?.to_owned())
}

/// Becomes `program`, so that signals and the exit code are its own.
pub(crate) fn hand_over(program: &str, arguments: &[OsString]) -> anyhow::Result<ExitCode> {
    let path = programs()?.join(program);
    Err(Command::new(&path).args(arguments).exec())
        .with_context(|| format!("cannot start {}", path.display()))
}
