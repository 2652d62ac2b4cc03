//! `sealroom verify`: judges one attestation report, or a folder of them.

mod expectations;
mod folder;
mod image;
mod judge;
mod receipt;
mod text;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
pub(crate) use sealroom_offline::Conclusion;

use self::expectations::ExpectationArgs;
pub(crate) use self::judge::JudgeArgs;
use self::judge::{Judge, Judged};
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

pub(crate) fn run(args: &VerifyArgs, output: Output) -> anyhow::Result<ExitCode> {
    let judge = args.judge.open(args.expectations.policy()?, args.image.as_deref())?;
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
    judged.report.warnings.iter().for_each(output::warn);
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
        writeln!(buffer, "{:#}", judged.to_json())?;
    } else {
        text::write(&mut buffer, &judged, hint)?;
    }
    match io::stdout().write_all(&buffer) {
        // A reader that has seen enough must not change the exit status.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        result => result.context("could not write the verdict")?,
    }
    Ok(Conclusion::of(&judged.report.verdict))
}
