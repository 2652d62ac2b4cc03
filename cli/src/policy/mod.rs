//! `sealroom policy`: creates, checks and tries policies.

mod starter;
mod workload;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sealroom_appraisal::Policy;
use sealroom_sdk::{Client, WorkloadName};
use serde_json::json;

use self::starter::Starter;
use crate::output::{self, Output};
use crate::verify::{self, AppraiserArgs, Conclusion};
use crate::{block_on, input};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum PolicyCommand {
    /// Print a commented policy that expects what a report says, and loosens no rule
    Init {
        /// A report from a guest that you trust, or - for standard input
        #[arg(long, value_name = "REPORT")]
        from: PathBuf,
        #[command(flatten)]
        appraiser: AppraiserArgs,
    },
    /// Check that a policy is valid, and warn of each rule that is looser than the default
    Check {
        /// The policy, or - for standard input
        file: PathBuf,
    },
    /// Show which live sandboxes a change would end, without making it. Exits 1 if there are any
    Try(workload::TryArgs),
    /// List the changes of a workload and its policy
    History {
        /// The workload
        #[arg(long, value_name = "W")]
        workload: WorkloadName,
    },
    /// Print a workload's whole policy, in the form that `workload update --policy` reads
    Show {
        /// The workload
        #[arg(long, value_name = "W")]
        workload: WorkloadName,
        /// As of this version [default: the latest]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        version: Option<u32>,
    },
}

pub(crate) fn run(
    command: &PolicyCommand,
    client: impl FnOnce() -> anyhow::Result<Client>,
    output: Output,
) -> anyhow::Result<ExitCode> {
    match command {
        PolicyCommand::Init { from, appraiser } => init(from, appraiser, output),
        PolicyCommand::Check { file } => check(file, output).map(|()| ExitCode::SUCCESS),
        PolicyCommand::Try(arguments) => {
            block_on(workload::try_change(arguments, &client()?, output))
        }
        PolicyCommand::History { workload } => {
            block_on(workload::history(workload, &client()?, output))
        }
        PolicyCommand::Show { workload, version } => {
            block_on(workload::show(workload, *version, &client()?, output))
        }
    }
}

fn init(path: &Path, appraiser: &AppraiserArgs, output: Output) -> anyhow::Result<ExitCode> {
    let appraised = verify::appraise_file(path, &appraiser.open(Policy::default(), None)?)?.report;
    let verdict = &appraised.verdict;
    if verdict.genuine() == Some(false) {
        let label = if verdict.evidence_kind().is_non_confidential() {
            "simulated, and not genuine under the roots in use (see --trust)"
        } else {
            "not genuine"
        };
        output::error(format_args!(
            "{} is {label}, so no policy starts from it. `sealroom verify` says why.",
            input::name(path)
        ));
        return Ok(ExitCode::from(Conclusion::NotGenuine.status()));
    }
    let starter = Starter::new(&appraised)?;
    let failing: Vec<&str> = starter.failing().map(|check| check.name.as_str()).collect();
    starter.caveats().iter().for_each(output::warn);
    if !failing.is_empty() {
        output::warn(format_args!(
            "this policy still refuses the report, by {}; its comments say how to loosen each",
            failing.join(", ")
        ));
    }
    let policy = starter.to_toml();
    let summary = json!({
        "genuine": verdict.genuine(),
        "simulated": verdict.evidence_kind().is_non_confidential(),
        "evidence_kind": verdict.evidence_kind(),
        "failing": failing,
        "policy": policy,
    });
    output.report(&summary, &policy)?;
    Ok(ExitCode::SUCCESS)
}

fn check(path: &Path, output: Output) -> anyhow::Result<()> {
    let policy = input::policy(path)?;
    let loosened = policy.loosenings();
    let unset = policy.unset_keys();
    let mut text = format!("{} is a valid policy.\n", input::name(path));
    if loosened.is_empty() {
        text += "No rule is looser than the default.\n";
    }
    for rule in &loosened {
        text += &format!("warning: {} is loosened: {}\n", rule.key, rule.risk);
    }
    for key in &unset {
        text += &format!(
            "warning: {key} is unset: no report is accepted until it has a value or \"skip\"\n"
        );
    }
    output.report(&json!({ "valid": true, "loosened": loosened, "unset": unset }), text)
}
