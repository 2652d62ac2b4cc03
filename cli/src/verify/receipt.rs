//! `sealroom receipt verify`: checks the signed proof that an image read these inputs and wrote
//! these outputs.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use sealroom_appraisal::{Check, Outcome};
use sealroom_offline::{Error, Findings, ReceiptCheck};
use sealroom_sdk::TrustBundle;
use sealroom_sdk::receipt::{self, VerifiedReceipt};
use sealroom_util::{Measurement, Printable, Timestamp, file};

use super::image::ExpectedImage;
use super::text::labelled;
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
    /// The image that must have run
    #[arg(long, value_name = "DIR", conflicts_with = "measurement")]
    image: Option<PathBuf>,
    /// Its launch digest, in place of the image; repeat to allow several
    #[arg(long, value_name = "HEX")]
    measurement: Vec<Measurement>,
    /// Accept a workload that is not locked, whose clients can run their own code in its other sandboxes
    #[arg(long)]
    allow_unlocked: bool,
    /// Accept a job whose entry command did not exit with 0
    #[arg(long)]
    allow_failure: bool,
    /// An appraisal policy in place of the default
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// AMD's revocation list, or a certificate that the receipt lacks
    #[arg(long, visible_alias = "cert", value_name = "FILE")]
    crl: Vec<PathBuf>,
    /// Check the certificates as of this time [default: the receipt's own, and now with --crl]
    #[arg(long, value_name = "TIME")]
    at: Option<Timestamp>,
}

pub(crate) fn receipt(
    ReceiptCommand::Verify(arguments): &ReceiptCommand,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let findings = arguments.check()?;
    let name = input::name(&arguments.file);
    let Findings { conclusion, evidence_kind, checks, proven, .. } = &findings;
    let mut value = findings.to_json();
    value["file"] = arguments.file.to_string_lossy().into();
    let mut text = format!(
        "{}: {name}, on {}.\n",
        labelled(*conclusion),
        evidence(evidence_kind.is_non_confidential())
    );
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
    fn check(&self) -> anyhow::Result<Findings> {
        let mut check = ReceiptCheck::default();
        check.trust = self.trust.as_deref().map(TrustBundle::load).transpose()?;
        check.policy = self.policy.as_deref().map(input::policy).transpose()?.unwrap_or_default();
        if let Some(folder) = &self.image {
            let image = ExpectedImage::open(folder, &check.roots()?)?;
            check.policy = check.policy.expecting_measurements(image.digests());
        } else if !self.measurement.is_empty() {
            check.policy = check.policy.expecting_measurements(self.measurement.iter().copied());
        }
        for path in &self.crl {
            check
                .endorsements
                .merge(&input::endorsements(path)?)
                .with_context(|| input::name(path))?;
        }
        check.input = self.input.clone();
        check.output = self.output.clone();
        check.allow_unlocked = self.allow_unlocked;
        check.allow_failure = self.allow_failure;
        check.at = self.at;
        match check.check(&file::read(&self.file, receipt::MAX_BYTES as u64)?) {
            Err(Error::Unanchored) => bail!(
                "any code can sign a receipt: say which with --image or --measurement, or rely on its owner with --trust"
            ),
            Err(error @ Error::Receipt(_)) => Err(error).with_context(|| input::name(&self.file)),
            findings => Ok(findings?),
        }
    }
}

fn describe(text: &mut String, proven: &VerifiedReceipt, checks: &[Check]) -> std::fmt::Result {
    let launch = proven.launch();
    let statement = proven.statement();
    let lock = if launch.is_locked() { "locked" } else { "NOT locked" };
    let or_none =
        |items: Vec<String>| if items.is_empty() { "none".to_owned() } else { items.join(", ") };
    let rules = statement.egress.iter().filter_map(|policy| policy["rules"].as_array()).flatten();
    for (name, value) in [
        ("Workload", format!("{} of {}, {lock}", launch.workload(), launch.anchor().domain)),
        ("Launch digest", statement.launch_digest.to_string()),
        ("Entry command", format!("{:?}", statement.entry)),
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
            "Only the owner says that this digest is of the right code. To check it, give --image or --measurement.",
        ),
        ("input", "The inputs were not compared: give --input."),
        ("output", "The outputs were not compared: give --output."),
    ] {
        if checks.iter().any(|check| check.name == name && check.outcome == Outcome::Skipped) {
            writeln!(text, "{advice}")?;
        }
    }
    for (name, flag) in [("locked", "--allow-unlocked"), ("exit_status", "--allow-failure")] {
        if checks.iter().any(|check| check.name == name && check.outcome.refuses()) {
            writeln!(text, "{flag} waives the check `{name}`.")?;
        }
    }
    Ok(())
}
