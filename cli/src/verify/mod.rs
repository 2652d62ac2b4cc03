//! `sealroom verify`: judges one attestation report.

mod json;
mod text;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use sealroom_appraisal::{Appraiser, Endorsements, Policy, Report, Roots, Verdict};
use sealroom_formats::{Timestamp, file};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Judges an SEV-SNP attestation report.
#[derive(Debug, clap::Args)]
#[command(after_help = "Exit status: 0 accepted, 1 genuine but refused by policy, \
    2 bad usage or unreadable input, 3 not genuine, 4 cannot decide (a certificate is missing).")]
pub(crate) struct VerifyArgs {
    /// The raw report, 1184 bytes
    report: PathBuf,
    /// A VCEK, a VLEK or an intermediate, as DER, PEM or a PEM bundle; repeat in any order
    #[arg(long = "cert", value_name = "FILE")]
    certificates: Vec<PathBuf>,
    /// AMD's revocation list for the product, as DER or PEM
    #[arg(long, value_name = "FILE")]
    crl: Option<PathBuf>,
    /// What the report must say; without it a report can be genuine but not accepted
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Judge as of this date or RFC 3339 time [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<Timestamp>,
    /// Use no network (this release never does)
    #[arg(long)]
    offline: bool,
    /// Trust the simulated root in this file in place of AMD's roots
    #[arg(long, value_name = "FILE")]
    simulated_root: Option<PathBuf>,
}

/// What a verdict comes to. The number is the exit status.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Conclusion {
    Accepted = 0,
    Refused = 1,
    NotGenuine = 3,
    Undecided = 4,
}

impl Conclusion {
    fn of(verdict: &Verdict) -> Self {
        match verdict.genuine() {
            Some(true) if verdict.is_accepted() => Self::Accepted,
            Some(true) => Self::Refused,
            Some(false) => Self::NotGenuine,
            None => Self::Undecided,
        }
    }
}

pub(crate) fn run(args: VerifyArgs, json: bool) -> anyhow::Result<ExitCode> {
    let report = load(&args.report, Report::parse)?;
    let endorsements = load_endorsements(&args)?;
    let policy = match &args.policy {
        Some(path) => load(path, Policy::from_toml)?,
        None => Policy::default(),
    };
    let roots = match &args.simulated_root {
        Some(path) => load(path, simulated_roots)?,
        None => Roots::amd(),
    };
    let at = args.at.unwrap_or_else(Timestamp::now);
    let verdict = Appraiser::new(roots).appraise(&report, &endorsements, &policy, at);

    let mut output = Vec::new();
    if json {
        json::write(&mut output, &report, &verdict, at)?;
    } else {
        text::write(&mut output, &report, &verdict, at, args.policy.is_some())?;
    }
    match io::stdout().write_all(&output) {
        // A reader that has seen enough must not change the exit status.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        result => result.context("could not write the verdict")?,
    }
    Ok(ExitCode::from(Conclusion::of(&verdict) as u8))
}

/// Reads a file and parses it, and names the file if either fails.
fn load<T, E: Into<anyhow::Error>>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, E>,
) -> anyhow::Result<T> {
    parse(&file::read(path, MAX_FILE_BYTES)?)
        .map_err(Into::into)
        .with_context(|| path.display().to_string())
}

fn load_endorsements(args: &VerifyArgs) -> anyhow::Result<Endorsements> {
    let mut endorsements = Endorsements::default();
    if let Some(path) = &args.crl {
        load(path, |bytes| {
            endorsements.add_der_or_pem(bytes)?;
            // Otherwise the wrong file would quietly skip the check that was asked for.
            ensure!(endorsements.crl_count() > 0, "expected a CRL, found only certificates");
            Ok(())
        })?;
    }
    for path in &args.certificates {
        load(path, |bytes| endorsements.add_der_or_pem(bytes))?;
    }
    Ok(endorsements)
}

fn simulated_roots(bytes: &[u8]) -> anyhow::Result<Roots> {
    let mut bundle = Endorsements::default();
    bundle.add_der_or_pem(bytes)?;
    let mut found: Vec<_> = bundle.to_der().iter().map(|der| Roots::simulated(der)).collect();
    if found.iter().any(Result::is_ok) {
        found.retain(Result::is_ok);
    }
    match found.as_slice() {
        [Ok(roots)] => Ok(roots.clone()),
        [Err(error), ..] => Err(error.clone().into()),
        _ => bail!("expected one simulated root, found {}", found.len()),
    }
}
