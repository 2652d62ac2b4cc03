//! `sealroom receipt verify`.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use sealroom_appraisal::{Appraiser, Check, Outcome, Policy, Roots};
use sealroom_formats::{Measurement, Printable, Timestamp, file};
use sealroom_sdk::TrustBundle;
use sealroom_sdk::receipt::{self, FILE_NAME, Listing, Proven, Unappraised};
use serde_json::json;

use super::Conclusion;
use super::image::ExpectedImage;
use crate::input;
use crate::output::{Output, evidence};

#[derive(clap::Subcommand)]
pub(crate) enum ReceiptCommand {
    /// Check which code ran on which input, and that these files are those of that run
    #[command(after_help = "Exit status: 0 accepted, 1 genuine but refused by policy, \
        2 bad usage or unreadable input, 3 the receipt or a file is not genuine, 4 cannot decide (a certificate is missing).")]
    Verify(ReceiptArgs),
}

#[derive(clap::Args)]
pub(crate) struct ReceiptArgs {
    /// A job's receipt.cose
    file: PathBuf,
    /// The trust.pem of the domain whose verifier must have accepted the sandbox [default: any, under AMD's roots]
    #[arg(long, value_name = "FILE")]
    trust: Option<PathBuf>,
    /// The folder that must hold exactly the job's inputs
    #[arg(long, value_name = "DIR")]
    input: Option<PathBuf>,
    /// The folder that must hold exactly the job's outputs, and perhaps the receipt
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// The image that must have run, and locked
    #[arg(long, value_name = "DIR", conflicts_with = "measurement")]
    image: Option<PathBuf>,
    /// Its launch digest, in place of the image; repeat to allow several
    #[arg(long, value_name = "HEX")]
    measurement: Vec<Measurement>,
    /// Accept that image from a workload that is not locked, whose clients can run their own code in its other sandboxes
    #[arg(long)]
    allow_unlocked: bool,
    /// An appraisal policy in place of the default
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// AMD's revocation list, or a certificate that the receipt lacks
    #[arg(long, visible_alias = "cert", value_name = "FILE")]
    crl: Vec<PathBuf>,
    /// Judge the certificates as of this time [default: the receipt's own, and now with --crl]
    #[arg(long, value_name = "TIME")]
    at: Option<Timestamp>,
}

struct Findings {
    conclusion: Conclusion,
    simulated: bool,
    checks: Vec<Check>,
    proven: Option<Proven>,
}

impl Findings {
    /// Without `found`, the check is skipped. It holds whether the check passed, and what was there.
    fn add(
        &mut self,
        name: &str,
        expected: &str,
        found: Option<(bool, String)>,
        otherwise: Conclusion,
    ) {
        let (outcome, actual) = match found {
            Some((true, actual)) => (Outcome::Passed, actual),
            Some((false, actual)) => (Outcome::Failed, actual),
            None => (Outcome::Skipped, "not asked for".to_owned()),
        };
        if outcome.refuses() {
            self.conclusion = self.conclusion.max(otherwise);
        }
        self.checks.push(Check {
            name: name.to_owned(),
            outcome,
            expected: expected.to_owned(),
            actual,
            advice: None,
        });
    }
}

pub(crate) fn receipt(
    ReceiptCommand::Verify(arguments): &ReceiptCommand,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let (findings, name) = (arguments.check()?, input::name(&arguments.file));
    let Findings { conclusion, simulated, checks, proven } = &findings;
    let value = json!({
        "genuine": (*conclusion != Conclusion::Undecided).then_some(*conclusion != Conclusion::NotGenuine),
        "accepted": *conclusion == Conclusion::Accepted,
        "simulated": simulated,
        "file": arguments.file.to_string_lossy(),
        "sandbox": proven.as_ref().map(Proven::sandbox_id),
        "workload": proven.as_ref().map(|it| it.launch().workload()),
        "locked": proven.as_ref().map(|it| it.launch().is_locked()),
        "statement": proven.as_ref().map(Proven::statement),
        "checks": checks,
    });
    let mut text = format!("{}: {name}, on {}.\n", conclusion.label(), evidence(*simulated));
    checks
        .iter()
        .filter(|check| check.outcome.refuses())
        .try_for_each(|check| writeln!(text, "  {check}"))?;
    if let Some(proven) = proven {
        describe(&mut text, proven, checks)?;
    }
    output.report(&value, text).map(|()| conclusion.status().into())
}

impl ReceiptArgs {
    /// Also tells whether it names the code that must have run.
    fn policy(&self, roots: &Roots) -> anyhow::Result<(Policy, bool)> {
        let mut policy = self.policy.as_deref().map(input::policy).transpose()?.unwrap_or_default();
        if let Some(folder) = &self.image {
            policy = policy.expecting_measurements(
                ExpectedImage::open(folder, roots.is_simulated())?.digests(),
            );
        } else if !self.measurement.is_empty() {
            policy = policy.expecting_measurements(self.measurement.iter().copied());
        }
        let is_named = !policy.unset_keys().contains(&"measurement");
        Ok((if is_named { policy } else { policy.skipping_measurement() }, is_named))
    }

    fn check(&self) -> anyhow::Result<Findings> {
        let trust = self.trust.as_deref().map(TrustBundle::load).transpose()?;
        let roots = trust.as_ref().map_or(Ok(Roots::amd()), |it| {
            Roots::of_domain(it.anchor().simulated, it.simulated_root())
        })?;
        let ((policy, names_code), simulated) = (self.policy(&roots)?, roots.is_marked());
        anyhow::ensure!(
            names_code || trust.is_some(),
            "any code can sign a receipt: say which with --image or --measurement, or rely on its owner with --trust"
        );
        let mut findings = Findings {
            conclusion: Conclusion::Accepted,
            simulated,
            checks: Vec::new(),
            proven: None,
        };

        let mut receipt =
            match Unappraised::read(&file::read(&self.file, receipt::MAX_BYTES as u64)?) {
                Err(error @ receipt::Error::Changed(_)) => {
                    findings.add(
                        "receipt",
                        "it to be as it was signed",
                        Some((false, error.to_string())),
                        Conclusion::NotGenuine,
                    );
                    return Ok(findings);
                }
                read => read.with_context(|| input::name(&self.file))?,
            };
        for path in &self.crl {
            receipt
                .endorsements()
                .merge(&input::endorsements(path)?)
                .with_context(|| input::name(path))?;
        }
        let at = self.at.unwrap_or_else(|| {
            if self.crl.is_empty() { receipt.finished_at() } else { Timestamp::now() }
        });
        let proven = match receipt.appraise(&Appraiser::new(roots), policy, at) {
            Ok(proven) => proven,
            Err(refusal) => {
                let verdict = refusal.verdict();
                return Ok(Findings {
                    conclusion: Conclusion::of(verdict),
                    simulated: verdict.simulated(),
                    checks: verdict.checks().to_vec(),
                    proven: None,
                });
            }
        };
        (findings.simulated, findings.checks) =
            (proven.simulated(), proven.accepted().checks().to_vec());

        let (launch, statement) = (proven.launch(), proven.statement());
        let vouched = trust.map(|it| {
            proven.vouched_for_by(it.anchor()).map_or_else(
                |cause| (false, cause),
                |()| (true, launch.anchor().domain.to_string()),
            )
        });
        findings.add(
            "domain",
            "a sandbox that the verifier of --trust accepted",
            vouched,
            Conclusion::Refused,
        );
        let lock = (names_code && !self.allow_unlocked)
            .then(|| (launch.is_locked(), format!("locked: {}", launch.is_locked())));
        findings.add("locked", "a locked workload, or --allow-unlocked", lock, Conclusion::Refused);
        for (name, folder, files, beside) in [
            ("input", &self.input, &statement.inputs, None),
            ("output", &self.output, &statement.outputs, Some(FILE_NAME)),
        ] {
            let differences = folder
                .as_deref()
                .map(|folder| Listing::differences(folder, files, beside))
                .transpose()?;
            for it in differences.iter().flatten() {
                findings.add(
                    name,
                    &format!("{} to be {}", it.path, it.expected),
                    Some((false, it.actual.clone())),
                    Conclusion::NotGenuine,
                );
            }
            if differences.as_ref().is_none_or(Vec::is_empty) {
                findings.add(
                    name,
                    "the receipt's files",
                    differences.map(|_| (true, format!("all {}", files.len()))),
                    Conclusion::NotGenuine,
                );
            }
        }
        Ok(Findings { proven: Some(proven), ..findings })
    }
}

fn describe(text: &mut String, proven: &Proven, checks: &[Check]) -> std::fmt::Result {
    let (launch, statement) = (proven.launch(), proven.statement());
    let lock = if launch.is_locked() { "locked" } else { "NOT locked" };
    let or_none =
        |items: Vec<String>| if items.is_empty() { "none".to_owned() } else { items.join(", ") };
    let rules = statement.egress.iter().filter_map(|policy| policy["rules"].as_array()).flatten();
    for (name, value) in [
        ("Workload", format!("{} of {}, {lock}", launch.workload(), launch.anchor().domain)),
        ("Launch digest", statement.launch_digest.to_string()),
        ("Entry command", statement.entry.join(" ")),
        ("Exit status", statement.exit_status.to_string()),
        ("Inputs", statement.inputs.len().to_string()),
        ("Outputs", statement.outputs.len().to_string()),
        ("Secrets", or_none(statement.secrets.iter().map(ToString::to_string).collect())),
        (
            "Egress rules",
            or_none(
                rules.map(|rule| rule["host"].as_str().unwrap_or_default().to_owned()).collect(),
            ),
        ),
        ("Finished", format!("{}, as the owner asserts", statement.finished_at)),
    ] {
        writeln!(text, "{name:14} {}", Printable(&value))?;
    }
    for (name, advice) in [
        (
            "measurement",
            "That the digest is of the right code is the owner's word: to check it, give --image or --measurement.",
        ),
        ("input", "The inputs were not compared: give --input."),
        ("output", "The outputs were not compared: give --output."),
    ] {
        if checks.iter().any(|check| check.name == name && check.outcome == Outcome::Skipped) {
            writeln!(text, "{advice}")?;
        }
    }
    Ok(())
}
