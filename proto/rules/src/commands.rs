//! Which commands a client may start.

use serde::{Deserialize, Serialize};

use crate::{Action, Error, require};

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
    /// The manifest that a match runs under.
    pub manifest: Option<String>,
    /// Has the webhook redact its output.
    #[serde(default)]
    pub redact: bool,
}

/// What the rules say of a command that they do not deny.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CommandRuling {
    /// Never [`Action::Deny`].
    pub action: Action,
    /// The name of the manifest that it runs under.
    pub manifest: Option<String>,
    /// Whether its output must pass the webhook.
    pub redact: bool,
}

impl CommandRule {
    /// In whichever folder the program is.
    fn restricts(&self, arguments: &[String]) -> bool {
        let (Some((wanted, first)), Some((program, given))) =
            (self.starts_with.split_first(), arguments.split_first())
        else {
            return false;
        };
        wanted.rsplit('/').next() == program.rsplit('/').next() && given.starts_with(first)
    }
}

impl Commands {
    /// A variable such as `PATH` changes what a name runs, so a command that sets any gets at best the default.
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
        for rule in self.rule.iter().filter(|rule| rule.restricts(arguments)) {
            (ruling.action, ruling.redact) =
                (ruling.action.max(rule.action), ruling.redact || rule.redact);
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
