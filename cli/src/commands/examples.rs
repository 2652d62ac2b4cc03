//! The examples under each command's help.

use clap::Command;

/// One example on each line, without `sealroom`. Each is shown in the help of the command that it
/// runs.
const EXAMPLES: &str = include_str!("examples.txt");
const FIRST_STEPS: &str = "To start:
  eval \"$(sealroom dev up --state stack)\"
  sealroom workload create study
  sealroom run --workload study -- uname -a

Each command's --help has examples.";

pub(super) fn add_to(root: Command) -> Command {
    let root = if cfg!(feature = "sandboxes") { root.after_help(FIRST_STEPS) } else { root };
    add_below(root, "")
}

fn add_below(parent: Command, prefix: &str) -> Command {
    parent.mut_subcommands(|command| {
        let prefix = format!("{prefix}{} ", command.get_name());
        if command.has_subcommands() {
            return add_below(command, &prefix);
        }
        let own =
            EXAMPLES.lines().filter(|line| line.starts_with(&prefix) || *line == prefix.trim_end());
        let lines: String = own.map(|line| format!("\n  sealroom {line}")).collect();
        let before = command.get_after_help().map(|text| format!("{text}\n\n")).unwrap_or_default();
        command.after_help(format!("{before}Examples:{lines}"))
    })
}

#[cfg(all(test, feature = "sandboxes"))]
mod tests {
    use super::*;
    use crate::commands::grammar;

    #[test]
    fn each_command_has_an_example() {
        let mut pending = vec![grammar()];
        let mut without = Vec::new();
        while let Some(command) = pending.pop() {
            pending.extend(command.get_subcommands().cloned());
            if !command.has_subcommands()
                && !command.get_after_help().unwrap().to_string().contains("\n  sealroom ")
            {
                without.push(command.get_name().to_owned());
            }
        }
        assert_eq!(without, [""; 0]);
    }

    #[test]
    fn each_example_parses() {
        let fault = |line: &str| {
            let line = line
                .replace("$id", &"0".repeat(32))
                .replace("$hash", &"0".repeat(64))
                .replace("$digest", &"0".repeat(96));
            let words = line.split(' ').take_while(|word| !word.starts_with(['<', '>']));
            grammar()
                .try_get_matches_from(["sealroom"].into_iter().chain(words))
                .err()
                .map(|error| format!("{line}: {error}"))
        };
        assert_eq!(EXAMPLES.lines().filter_map(fault).collect::<String>(), "");
    }
}
