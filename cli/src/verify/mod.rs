//! `sealroom verify`: verifies one attestation report, or a folder of them.

mod appraiser;
mod expectations;
mod folder;
mod image;
mod receipt;
mod text;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
pub(crate) use sealroom_offline::Conclusion;

pub(crate) use self::appraiser::AppraiserArgs;
use self::appraiser::{Appraised, Appraiser};
use self::expectations::ExpectationArgs;
pub(crate) use self::receipt::{ReceiptCommand, receipt};
use crate::input;
use crate::output::{self, Output};

/// Verifies an SEV-SNP attestation report.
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
    appraiser: AppraiserArgs,
}

pub(crate) fn run(args: &VerifyArgs, output: Output) -> anyhow::Result<ExitCode> {
    let appraiser = args.appraiser.open(args.expectations.policy()?, args.image.as_deref())?;
    let hint = expectations::how_to_supply(appraiser.policy());
    let conclusion = if args.report != Path::new(input::STANDARD_INPUT) && args.report.is_dir() {
        folder::run(&args.report, &appraiser, hint.as_deref(), output)?
    } else {
        one(&args.report, &appraiser, hint.as_deref(), output)?
    };
    Ok(ExitCode::from(conclusion.status()))
}

/// Appraises the report in one file, and prints the warnings.
pub(crate) fn appraise_file(path: &Path, appraiser: &Appraiser) -> anyhow::Result<Appraised> {
    let appraised = appraiser.appraise(input::report(path)?).with_context(|| input::name(path))?;
    appraised.report.warnings.iter().for_each(output::warn);
    Ok(appraised)
}

fn one(
    path: &Path,
    appraiser: &Appraiser,
    hint: Option<&str>,
    output: Output,
) -> anyhow::Result<Conclusion> {
    let appraised = appraise_file(path, appraiser)?;
    let mut buffer = Vec::new();
    if output.json {
        writeln!(buffer, "{:#}", appraised.to_json())?;
    } else {
        text::write(&mut buffer, &appraised, hint)?;
    }
    match io::stdout().write_all(&buffer) {
        // A reader that has seen enough must not change the exit status.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        result => result.context("could not write the verdict")?,
    }
    Ok(Conclusion::of(&appraised.report.verdict))
}
