//! The other executables, which this one starts and never links.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, ensure};

/// The folder of this executable, which also holds Sealroom's other files. Symbolic links are
/// resolved.
pub(crate) fn programs() -> anyhow::Result<PathBuf> {
    let program = std::env::current_exe()?.canonicalize()?;
    Ok(program.parent().context("this program has no folder")?.to_owned())
}

/// The path of a file installed beside this executable. Fails if it is missing.
pub(crate) fn installed_file(name: &str) -> anyhow::Result<PathBuf> {
    let path = programs()?.join(name);
    ensure!(
        path.exists(),
        "{} is missing; install the whole of Sealroom from its package or with `make install`, or run `make build`",
        path.display()
    );
    Ok(path)
}

/// Replaces this process with `program`, so that signals and the exit code are its own.
pub(crate) fn exec(program: &str, arguments: &[OsString]) -> anyhow::Result<ExitCode> {
    let path = installed_file(program)?;
    Err(Command::new(&path).args(arguments).exec())
        .with_context(|| format!("cannot start {}", path.display()))
}
