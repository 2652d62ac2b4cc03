//! Which commands a client may start.

use serde::{Deserialize, Serialize};

use crate::{Action, Error, require};

/// A client's file calls and connections to ports are evaluated as this program, with one of its
/// verbs.
pub const CALLS: &str = "sealroom";
pub(crate) const VERBS: [&str; 3] = ["read", "write", "forward"];
/// These run the commands or the code that they are given.
const INTERPRETERS: [&str; 26] = [
    "ash", "bash", "busybox", "chrt", "dash", "env", "fish", "flock", "ionice", "ksh", "nice",
    "node", "nohup", "perl", "python", "ruby", "setsid", "sh", "stdbuf", "taskset", "time",
    "timeout", "unshare", "watch", "xargs", "zsh",
];
/// No client can put a script into these.
const PROGRAM_FOLDERS: [&str; 5] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin"];

/// The table `[commands]`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Commands {
    /// For a command that no rule matches exactly.
    pub default: Action,
    /// Has the webhook redact the output of every command.
    pub redact: bool,
    /// The tables `[[commands.rule]]`.
    pub rule: Vec<CommandRule>,
}

/// One `[[commands.rule]]` table.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CommandRule {
    /// The program and its first arguments.
    pub starts_with: Vec<String>,
    /// What happens to a match.
    #[serde(default)]
    pub action: Action,
    /// The command manifest that a match runs under: a named list of the files, hosts and secrets that it may
    /// use.
    pub manifest: Option<String>,
    /// Has the webhook redact its output.
    #[serde(default)]
    pub redact: bool,
}

/// The rules' decision on a command that they do not deny.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CommandRuling {
    /// Never [`Action::Deny`].
    pub action: Action,
    /// The name of the command manifest that it runs under.
    pub manifest: Option<String>,
    /// Whether its output must pass the webhook.
    pub redact: bool,
}

impl CommandRule {
    pub(crate) fn is_restricting(&self) -> bool {
        self.action != Action::Allow || self.redact || self.manifest.is_some()
    }

    /// Whether the rule matches, whichever folder the program is in.
    fn restricts(&self, arguments: &[String]) -> bool {
        let (Some((wanted, first)), Some((program, given))) =
            (self.starts_with.split_first(), arguments.split_first())
        else {
            return false;
        };
        wanted.rsplit('/').next() == program.rsplit('/').next() && given.starts_with(first)
    }
}

fn is_script(arguments: &[String]) -> bool {
    let program = arguments.first().map_or("", String::as_str);
    let (folder, name) = program.rsplit_once('/').unwrap_or(("/bin", program));
    !PROGRAM_FOLDERS.contains(&folder)
        || INTERPRETERS
            .contains(&name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.'))
}

impl Commands {
    /// Whether any command or call is denied, asked about, redacted or given a manifest.
    pub fn is_restricting(&self) -> bool {
        self.default != Action::Allow
            || self.redact
            || self.rule.iter().any(CommandRule::is_restricting)
    }

    /// A variable such as `PATH` changes what a name runs, so a command that sets any counts as a script that no rule names.
    pub fn decide(
        &self,
        arguments: &[String],
        sets_variables: bool,
        manifest: Option<&str>,
    ) -> Result<CommandRuling, Error> {
        let is_granted = !sets_variables
            && self.rule.iter().any(|rule| arguments.starts_with(&rule.starts_with));
        let action = if is_granted { Action::Allow } else { self.default };
        let mut ruling =
            CommandRuling { action, manifest: manifest.map(str::to_owned), redact: self.redact };
        let is_call = arguments.first().is_some_and(|program| program == CALLS);
        let of_commands =
            self.rule.iter().filter(|rule| rule.starts_with.first().is_none_or(|it| it != CALLS));
        if is_call {
            // The call could read out whatever a command can print.
            let is_outward = arguments.get(1).is_none_or(|verb| verb != "write");
            let is_any_redacted = self.redact || of_commands.clone().any(|rule| rule.redact);
            ruling.redact = is_outward && is_any_redacted && !is_granted;
        } else if (is_script(arguments) || sets_variables) && !is_granted {
            // The command could run any other, so every rule's restrictions apply.
            for rule in of_commands.clone() {
                ruling.action = ruling.action.max(rule.action);
                ruling.redact = ruling.redact || rule.redact;
            }
            let escapes =
                |rule: &CommandRule| rule.manifest.is_some() && rule.manifest != ruling.manifest;
            require(
                ruling.action != Action::Deny
                    && !(ruling.action == Action::Allow && of_commands.clone().any(escapes)),
                "the workload's rules deny this command: a script could run one that they deny or narrow. Its owner can allow scripts with a [[commands.rule]] for their interpreter, such as /bin/sh",
            )?;
        }
        for rule in self.rule.iter().filter(|rule| rule.restricts(arguments)) {
            ruling.action = ruling.action.max(rule.action);
            ruling.redact = ruling.redact || rule.redact;
            if let Some(name) = &rule.manifest {
                require(
                    ruling.manifest.get_or_insert_with(|| name.clone()) == name,
                    format_args!("this command runs only under the manifest {name}"),
                )?;
            }
        }
        require(
            ruling.action != Action::Deny,
            "the workload's rules deny this command; ask its owner for a [[commands.rule]]",
        )
        .map(|()| ruling)
    }
}
