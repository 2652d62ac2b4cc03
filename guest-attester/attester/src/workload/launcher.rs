//! The step between the attester and a command: this program, started again.
//!
//! A spawn blocks until the child has called exec, and the workload may stop any process of its
//! own user. So the child stays root until that call, and gives up its rights only here.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use sealroom_guest_boot::{WORKLOAD_UID, WORKSPACE};

use crate::local::{HOLDER_SOCKET, SPIFFE_ENDPOINT};

pub(super) const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;
const NAME: &str = "sealroom-launcher";
const ENVIRONMENT: [(&str, &str); 6] = [
    ("PATH", "/usr/local/bin:/usr/bin:/bin"),
    ("HOME", WORKSPACE),
    ("USER", "sandbox"),
    ("LANG", "C.UTF-8"),
    ("SPIFFE_ENDPOINT_SOCKET", SPIFFE_ENDPOINT),
    ("SEALROOM_IDENTITY_SOCKET", HOLDER_SOCKET),
];

/// The environment of the workload's commands.
pub(super) struct Launcher(pub(super) BTreeMap<String, String>);

impl Launcher {
    /// A command that runs `arguments` as the workload, in a process group of its own.
    pub(super) fn command(&self, arguments: &[impl AsRef<[u8]>]) -> Command {
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(NAME)
            .args(arguments.iter().map(|argument| OsStr::from_bytes(argument.as_ref())));
        // These are measured or the attester's own, so the launcher may see them while it is root.
        command.env_clear().envs(ENVIRONMENT).envs(&self.0).process_group(0);
        command
    }
}

/// `None` if this process was not started by [`Launcher::command`]. Otherwise it returns only on failure.
pub(crate) fn launch_if_asked() -> Option<ExitCode> {
    let mut arguments = std::env::args_os();
    arguments.next().filter(|name| name == NAME)?;
    let program = arguments.next()?;
    let error = Command::new(&program)
        .args(arguments)
        .uid(WORKLOAD_UID)
        .gid(WORKLOAD_UID)
        .current_dir(WORKSPACE)
        .exec();
    drop(writeln!(io::stderr(), "sealroom: cannot run {program:?}: {error}"));
    Some(if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN }.into())
}
