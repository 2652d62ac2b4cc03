//! The step between the attester and a command: this program, started again.
//!
//! A spawn blocks until the child has called exec, and the workload may stop any process of its
//! own users. So the child stays root until that call, and gives up its rights only here.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::fchown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use sealroom_guest_boot::{Entrance, View, WorkloadRoot};
use sealroom_guest_contract::{Settings, UnknownUser, User};
use sealroom_rules::Manifest;
use serde::{Deserialize, Serialize};

use crate::identity_sockets::{IDENTITY_SOCKET, SPIFFE_ENDPOINT};

const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;
const NAME: &str = "sealroom-launcher";
const ENVIRONMENT: [(&str, &str); 4] = [
    ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
    ("LANG", "C.UTF-8"),
    ("SPIFFE_ENDPOINT_SOCKET", SPIFFE_ENDPOINT),
    ("SEALROOM_IDENTITY_SOCKET", IDENTITY_SOCKET),
];
/// The workload's variables travel under this prefix, so that none acts on the launcher while it is root.
const FOR_WORKLOAD: &str = "FOR_";
/// What the rules take a script to run in.
pub(super) const SH: &str = "/bin/sh";
const BASH: &str = "/bin/bash";
/// What E2B calls its default user. Unless the image has such an account, it means the image's user.
pub(super) const USUAL_USER: &str = "user";

/// What to run.
#[derive(Default)]
pub(super) struct Launch<'a> {
    pub(super) arguments: &'a [Vec<u8>],
    /// Whether bash runs in place of the first argument, if the image has it.
    pub(super) is_script: bool,
    /// Added to the image's environment variables.
    pub(super) environment: BTreeMap<String, String>,
    pub(super) directory: &'a str,
    /// Empty for the image's user.
    pub(super) user: &'a str,
    /// Whether its standard input is to become its controlling terminal.
    pub(super) on_terminal: bool,
    /// The command manifest (the files, hosts and secrets that the command may use), with its name.
    pub(super) manifest: Option<&'a (String, Manifest)>,
}

/// The launcher's first argument.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Plan {
    cgroup_procs: PathBuf,
    entrance: Entrance,
    image_user: User,
    image_directory: PathBuf,
    user: String,
    directory: PathBuf,
    is_script: bool,
    on_terminal: bool,
    /// Whether the programs that the user has installed at home come first on `PATH`.
    has_own_programs: bool,
    manifest: Option<Manifest>,
}

impl Plan {
    pub(super) fn new(
        launch: &Launch<'_>,
        settings: &Settings,
        view: View,
        entrance: Entrance,
        cgroup_procs: PathBuf,
    ) -> Self {
        Self {
            cgroup_procs,
            entrance,
            image_user: settings.user.clone(),
            image_directory: settings.directory.clone().into(),
            // A read-only view has no other user.
            user: if view == View::Writable { launch.user } else { "" }.to_owned(),
            directory: launch.directory.into(),
            is_script: launch.is_script,
            on_terminal: launch.on_terminal,
            // Where rules name a program, the workload must not choose what that name runs.
            has_own_programs: view == View::Writable && !launch.environment.contains_key("PATH"),
            manifest: launch.manifest.map(|(_, manifest)| manifest.clone()),
        }
    }

    fn confine(&self) -> io::Result<User> {
        std::fs::write(&self.cgroup_procs, "0")?;
        rustix::process::setsid()?;
        if self.on_terminal {
            rustix::process::ioctl_tiocsctty(io::stdin())?;
        }
        let root = WorkloadRoot::enter(&self.entrance)?;
        let user = self.look_up_user()?;
        // It must own its streams to open `/dev/stdout` and the like. `/dev/null` is not the workload's to give.
        for stream in [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()] {
            drop(fchown(stream, Some(user.uid), Some(user.gid)));
        }
        root.switch_to(&user)?;
        self.manifest.iter().try_for_each(super::file_access::apply).map(|()| user)
    }

    fn look_up_user(&self) -> io::Result<User> {
        if self.user.is_empty() {
            return Ok(self.image_user.clone());
        }
        let [passwd, group] = ["/etc/passwd", "/etc/group"].map(|path| {
            String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
        });
        match User::look_up(&self.user, &passwd, &group) {
            Err(UnknownUser::User(_)) if self.user == USUAL_USER => Ok(self.image_user.clone()),
            found => found.map_err(io::Error::other),
        }
    }

    fn variables(&self, user: &User, shell: &str) -> BTreeMap<String, String> {
        let of_user = [
            ("HOME", &*user.home),
            ("USER", &user.name),
            ("LOGNAME", &user.name),
            ("SHELL", shell),
        ];
        let given = std::env::vars()
            .filter_map(|(name, value)| Some((name.strip_prefix(FOR_WORKLOAD)?.to_owned(), value)));
        let of_user = of_user.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
        let mut variables = BTreeMap::from_iter(of_user.chain(given));
        if self.has_own_programs {
            let home = variables.get("HOME").cloned().unwrap_or_default();
            let own = format!("{home}/.local/bin:{home}/.cargo/bin:");
            variables.entry("PATH".to_owned()).and_modify(|path| path.insert_str(0, &own));
        }
        variables
    }

    fn directory(&self, user: &User) -> PathBuf {
        match self.directory.strip_prefix("~") {
            Ok(below) => Path::new(&user.home).join(below),
            Err(_) => self.image_directory.join(&self.directory),
        }
    }
}

/// A command that runs `launch` as the workload, in a session of its own.
pub(super) fn command(
    launch: &Launch<'_>,
    plan: &Plan,
    image_environment: &BTreeMap<String, String>,
) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(NAME).arg(serde_json::json!(plan).to_string());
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
    let plan: Plan = serde_json::from_slice(arguments.next()?.as_bytes()).ok()?;
    let program = arguments.next()?;
    let fail = |what: std::fmt::Arguments<'_>, error: io::Error, code: u8| {
        drop(writeln!(io::stderr(), "sealroom: cannot {what}: {error}"));
        Some(code.into())
    };
    let user = match plan.confine() {
        Ok(user) => user,
        Err(error) => return fail(format_args!("confine the command"), error, CANNOT_RUN),
    };
    let directory = plan.directory(&user);
    if let Err(error) = std::env::set_current_dir(&directory) {
        return fail(format_args!("enter {directory:?}"), error, CANNOT_RUN);
    }
    let shell = if Path::new(BASH).exists() { BASH } else { SH };
    let program = if plan.is_script { OsString::from(shell) } else { program };
    let variables = plan.variables(&user, shell);
    let error = Command::new(&program).args(arguments).env_clear().envs(variables).exec();
    let code = if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
    fail(format_args!("run {program:?}"), error, code)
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
        let command = command(&launch, &Plan::default(), &image);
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
