//! The step between the attester and a command: this program, started again.
//!
//! A spawn blocks until the child has called exec, and the workload may stop any process of its
//! own user. So the child stays root until that call, and gives up its rights only here.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use sealroom_guest_boot::{WORKLOAD_UID, WORKSPACE};

use sealroom_rules::Manifest;

use crate::identity_sockets::{IDENTITY_SOCKET, SPIFFE_ENDPOINT};

const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;
const NAME: &str = "sealroom-launcher";
const ENVIRONMENT: [(&str, &str); 6] = [
    ("PATH", "/usr/local/bin:/usr/bin:/bin"),
    ("HOME", WORKSPACE),
    ("USER", "sandbox"),
    ("LANG", "C.UTF-8"),
    ("SPIFFE_ENDPOINT_SOCKET", SPIFFE_ENDPOINT),
    ("SEALROOM_IDENTITY_SOCKET", IDENTITY_SOCKET),
];
/// The workload's variables travel under this prefix, so that none acts on the launcher while it is root.
const FOR_WORKLOAD: &str = "FOR_";
const ON_TERMINAL: &str = "terminal";

/// What to run.
#[derive(Default)]
pub(super) struct Launch<'a> {
    pub(super) arguments: &'a [Vec<u8>],
    /// Added to the image's environment variables.
    pub(super) environment: BTreeMap<String, String>,
    pub(super) directory: &'a str,
    /// Whether its standard input is to become its controlling terminal.
    pub(super) on_terminal: bool,
    /// The command manifest (the files, hosts and secrets that the command may use), with its name.
    pub(super) manifest: Option<&'a (String, Manifest)>,
}

/// A command that joins the cgroup of `cgroup_procs`, and runs `launch` as the workload in a session of
/// its own.
pub(super) fn command(
    launch: &Launch<'_>,
    image_environment: &BTreeMap<String, String>,
    cgroup_procs: &Path,
) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0(NAME)
        .arg(cgroup_procs)
        .arg(Path::new(WORKSPACE).join(launch.directory))
        .arg(if launch.on_terminal { ON_TERMINAL } else { "" });
    command.arg(
        launch
            .manifest
            .map(|(_, manifest)| serde_json::json!(manifest).to_string())
            .unwrap_or_default(),
    );
    command.args(launch.arguments.iter().map(|argument| OsStr::from_bytes(argument)));
    let added = image_environment
        .iter()
        .chain(&launch.environment)
        .map(|(name, value)| (name.as_str(), value.as_str()));
    let variables = ENVIRONMENT
        .into_iter()
        .chain(launch.on_terminal.then_some(("TERM", "xterm-256color")))
        .chain(added);
    command
        .env_clear()
        .envs(variables.map(|(name, value)| (format!("{FOR_WORKLOAD}{name}"), value)));
    command
}

/// `None` if this process was not started by [`command`]. Otherwise it returns only on failure.
pub(crate) fn launch_if_asked() -> Option<ExitCode> {
    let mut arguments = std::env::args_os();
    arguments.next().filter(|name| name == NAME)?;
    let [cgroup_procs, directory, mode, manifest, program] = [
        arguments.next()?,
        arguments.next()?,
        arguments.next()?,
        arguments.next()?,
        arguments.next()?,
    ];
    let fail = |what: std::fmt::Arguments<'_>, error: io::Error, code: u8| {
        drop(writeln!(io::stderr(), "sealroom: cannot {what}: {error}"));
        Some(code.into())
    };
    let restrict_files = |()| {
        if manifest.is_empty() {
            Ok(())
        } else {
            super::file_access::apply(&serde_json::from_slice(manifest.as_bytes())?)
        }
    };
    if let Err(error) = become_workload(&cgroup_procs, mode == ON_TERMINAL).and_then(restrict_files)
    {
        return fail(format_args!("confine the command"), error, CANNOT_RUN);
    }
    if let Err(error) = std::env::set_current_dir(&directory) {
        return fail(format_args!("enter {directory:?}"), error, CANNOT_RUN);
    }
    let variables = std::env::vars()
        .filter_map(|(name, value)| Some((name.strip_prefix(FOR_WORKLOAD)?.to_owned(), value)));
    let error = Command::new(&program).args(arguments).env_clear().envs(variables).exec();
    let code = if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
    fail(format_args!("run {program:?}"), error, code)
}

fn become_workload(cgroup_procs: &OsStr, on_terminal: bool) -> io::Result<()> {
    std::fs::write(cgroup_procs, "0")?;
    rustix::process::setsid()?;
    if on_terminal {
        rustix::process::ioctl_tiocsctty(io::stdin())?;
    }
    sealroom_guest_boot::become_user(WORKLOAD_UID)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_variable_acts_on_the_launcher_and_the_clients_outranks_the_images() {
        let variables = |pairs: &[(&str, &str)]| {
            BTreeMap::from_iter(
                pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())),
            )
        };
        let launch = Launch {
            environment: variables(&[("LD_PRELOAD", "client"), ("LANG", "client")]),
            ..Launch::default()
        };
        let image = variables(&[("LANG", "image"), ("PATH", "image")]);
        let command = command(&launch, &image, "cgroup.procs".as_ref());
        let set = BTreeMap::from_iter(
            command.get_envs().map(|(name, value)| (name.to_str().unwrap(), value.unwrap())),
        );
        assert!(set.keys().all(|name| name.starts_with(FOR_WORKLOAD)), "{set:?}");
        assert_eq!(
            [set["FOR_LD_PRELOAD"], set["FOR_LANG"], set["FOR_PATH"]],
            ["client", "client", "image"]
        );
    }
}
