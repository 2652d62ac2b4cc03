//! `sealroom policy`: starts a policy, and reviews one.

mod starter;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sealroom_appraisal::Policy;
use serde_json::json;

use self::starter::Starter;
use crate::input;
use crate::output::{self, Output};
use crate::verify::{self, Conclusion, JudgeArgs};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum PolicyCommand {
    /// Print a commented policy that expects what a report says, and loosens no rule
    Init {
        /// A report from a guest that you trust, or - for standard input
        #[arg(long, value_name = "REPORT")]
        from: PathBuf,
        #[command(flatten)]
        judge: JudgeArgs,
    },
    /// Check that a policy is valid, and warn of each rule that is looser than the default
    Check {
        /// The policy, or - for standard input
        file: PathBuf,
    },
}

pub(crate) fn run(command: &PolicyCommand, output: Output) -> anyhow::Result<ExitCode> {
    match command {
        PolicyCommand::Init { from, judge } => init(from, judge, output),
        PolicyCommand::Check { file } => check(file, output).map(|()| ExitCode::SUCCESS),
    }
}

fn init(path: &Path, judge: &JudgeArgs, output: Output) -> anyhow::Result<ExitCode> {
    let judged = verify::judge_file(path, &judge.open(Policy::default())?)?;
    let verdict = &judged.verdict;
    if verdict.genuine() == Some(false) {
        let label = if verdict.simulated() {
            "simulated, and not genuine under the roots in use (see --trust)"
        } else {
            "not genuine"
        };
        output::note(format_args!(
            "error: {} is {label}, so no policy starts from it. `sealroom verify` says why.",
            input::name(path)
        ));
        return Ok(ExitCode::from(Conclusion::NotGenuine.status()));
    }
    let starter = Starter::new(&judged)?;
    let failing: Vec<&str> = starter.failing().map(|check| check.name.as_str()).collect();
    starter.doubts().iter().for_each(output::warn);
    if !failing.is_empty() {
        output::warn(format_args!(
            "this policy still refuses the report, by {}; its comments say how to loosen each",
            failing.join(", ")
        ));
    }
    let policy = starter.to_toml();
    let summary = json!({
        "genuine": verdict.genuine(),
        "simulated": verdict.simulated(),
        "failing": failing,
        "policy": policy,
    });
    output.report(&summary, &policy)?;
    Ok(ExitCode::SUCCESS)
}

fn check(path: &Path, output: Output) -> anyhow::Result<()> {
    let policy = input::policy(path)?;
    let (loosened, unset) = (policy.loosenings(), policy.unset_keys());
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
