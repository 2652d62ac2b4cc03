//! `sealroom verify`: judges one attestation report, or a folder of them.

mod expectations;
mod folder;
mod image;
mod json;
mod judge;
mod receipt;
mod text;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use sealroom_appraisal::Verdict;

use self::expectations::ExpectationArgs;
use self::judge::Judge;
pub(crate) use self::judge::{JudgeArgs, Judged};
pub(crate) use self::receipt::{ReceiptCommand, receipt};
use crate::input;
use crate::output::{self, Output};

/// Judges an SEV-SNP attestation report.
#[derive(Debug, clap::Args)]
#[command(after_help = "Exit status: 0 accepted, 1 genuine but refused by policy, \
    2 bad usage or unreadable input, 3 not genuine, 4 cannot decide (a certificate is missing). \
    A folder gets the first of 3, 2, 4, 1 and 0 that any of its files has.")]
pub(crate) struct VerifyArgs {
    /// A report (raw, gzip, hex, base64 or JSON), a folder of them, or - for standard input
    report: PathBuf,
    #[command(flatten)]
    expectations: ExpectationArgs,
    /// Expect the launch digests of this image, and check its files against them
    #[arg(long, value_name = "DIR", conflicts_with = "measurement")]
    image: Option<PathBuf>,
    #[command(flatten)]
    judge: JudgeArgs,
}

/// What a file comes to, from best to worst. An unreadable file may hide a forgery.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Conclusion {
    Accepted,
    Refused,
    Undecided,
    Unreadable,
    NotGenuine,
}

impl Conclusion {
    pub(crate) fn of(verdict: &Verdict) -> Self {
        match verdict.genuine() {
            Some(true) if verdict.is_accepted() => Self::Accepted,
            Some(true) => Self::Refused,
            Some(false) => Self::NotGenuine,
            None => Self::Undecided,
        }
    }

    pub(crate) fn status(self) -> u8 {
        match self {
            Self::Accepted => 0,
            Self::Refused => 1,
            Self::Unreadable => crate::BAD_INPUT,
            Self::NotGenuine => 3,
            Self::Undecided => 4,
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::Accepted => "ACCEPTED",
            Self::Refused => "REFUSED",
            Self::Undecided => "CANNOT DECIDE",
            Self::Unreadable => "UNREADABLE",
            Self::NotGenuine => "NOT GENUINE",
        }
    }
}

pub(crate) fn run(args: &VerifyArgs, output: Output) -> anyhow::Result<ExitCode> {
    let mut judge = args.judge.open(args.expectations.policy()?)?;
    if let Some(folder) = &args.image {
        judge = judge.expecting_image(folder)?;
    }
    let hint = expectations::how_to_supply(judge.policy());
    let conclusion = if args.report != Path::new(input::STANDARD_INPUT) && args.report.is_dir() {
        folder::run(&args.report, &judge, hint.as_deref(), output)?
    } else {
        one(&args.report, &judge, hint.as_deref(), output)?
    };
    Ok(ExitCode::from(conclusion.status()))
}

/// Judges the report in one file, and prints the warnings.
pub(crate) fn judge_file(path: &Path, judge: &Judge) -> anyhow::Result<Judged> {
    let judged = judge.judge(input::report(path)?).with_context(|| input::name(path))?;
    judged.warnings.iter().for_each(output::warn);
    Ok(judged)
}

fn one(
    path: &Path,
    judge: &Judge,
    hint: Option<&str>,
    output: Output,
) -> anyhow::Result<Conclusion> {
    let judged = judge_file(path, judge)?;
    let mut buffer = Vec::new();
    if output.json {
        writeln!(buffer, "{:#}", json::verdict(&judged))?;
    } else {
        text::write(&mut buffer, &judged, hint)?;
    }
    match io::stdout().write_all(&buffer) {
        // A reader that has seen enough must not change the exit status.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        result => result.context("could not write the verdict")?,
    }
    Ok(Conclusion::of(&judged.verdict))
}
