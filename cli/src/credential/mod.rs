//! `sealroom credential`.

mod verdict;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use sealroom_credentials::vc::{CONTEXT_DOCUMENT, Signed, StatusUnknown, Verified};
use sealroom_credentials::{Cause, MAX_BYTES, Refusal};
use sealroom_sdk::{Client, TrustBundle};
use sealroom_util::{Timestamp, file};

use self::verdict::Verdict;
use crate::input;
use crate::output::Output;

/// Where `sandbox identity` saves the status list, beside the credential.
pub(crate) const STATUS_FILE: &str = "status.jwt";

#[derive(Subcommand)]
pub(crate) enum CredentialCommand {
    /// Check a sandbox's credential, or a presentation of it
    Verify(VerifyArgs),
    /// Print the JSON-LD context urn:sealroom:context:v1
    Context,
}

#[derive(Args)]
pub(crate) struct VerifyArgs {
    /// A JWT, COSE or JSON file, or - for standard input
    file: PathBuf,
    /// The issuer's trust.pem [default: that of the configuration]
    #[arg(long, value_name = "FILE")]
    trust: Option<PathBuf>,
    /// The challenge that a presentation must answer
    #[arg(long, requires = "audience", allow_hyphen_values = true)]
    challenge: Option<String>,
    /// The audience that a presentation must name
    #[arg(long, requires = "challenge")]
    audience: Option<String>,
    /// A saved status list, in place of the one that the issuer serves
    #[arg(long, value_name = "FILE")]
    status: Option<PathBuf>,
    /// Use no network. The status list is then status.jwt beside FILE, unless --status names one
    #[arg(long)]
    offline: bool,
    /// Do not check for revocation
    #[arg(long, conflicts_with = "status")]
    skip_status: bool,
    /// Verify as of this time [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<Timestamp>,
}

pub(crate) fn run(
    command: &CredentialCommand,
    client: impl FnOnce() -> anyhow::Result<Client>,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let CredentialCommand::Verify(arguments) = command else {
        return Output { json: false }.report(&(), CONTEXT_DOCUMENT).map(|()| ExitCode::SUCCESS);
    };
    let trust = match &arguments.trust {
        Some(path) => TrustBundle::load(path)?,
        None => client().context("give --trust FILE")?.trust().clone(),
    };
    // Read one byte too many, so that the size check reports an oversized file.
    let outcome = match Signed::read(&input::first_bytes(&arguments.file, MAX_BYTES + 1)?) {
        Ok(signed) => arguments.check(&signed, &trust)?,
        Err(refusal) => Err(refusal),
    };
    let verdict = Verdict::new(&outcome, trust.evidence_kind(), !arguments.skip_status);
    output.report(&verdict, &verdict)?;
    Ok(verdict.exit_code())
}

impl VerifyArgs {
    fn check(
        &self,
        signed: &Signed,
        trust: &TrustBundle,
    ) -> anyhow::Result<Result<Verified, Refusal>> {
        let anchor = trust.anchor();
        let at = self.at.unwrap_or_else(Timestamp::now);
        let checked = match self.challenge.as_ref().zip(self.audience.as_ref()) {
            Some((challenge, audience)) => signed.verify_presented(anchor, challenge, audience, at),
            None => {
                ensure!(
                    !signed.is_presentation(),
                    "{} is a presentation; give the --challenge and --audience that it must have",
                    input::name(&self.file)
                );
                signed.verify(anchor, at)
            }
        };
        Ok(checked.and_then(|credential| {
            if self.skip_status {
                return Ok(credential.skip_status());
            }
            let list = self.status_list(&credential, trust).map_err(|error| {
                Cause::Status
                    .refusal("the credential's status list", format_args!("none ({error})"))
            })?;
            credential.check_status(&list)
        }))
    }

    fn status_list(
        &self,
        credential: &StatusUnknown,
        trust: &TrustBundle,
    ) -> anyhow::Result<Vec<u8>> {
        let read = |path: &Path| Ok(file::read(path, MAX_BYTES as u64)?);
        match &self.status {
            Some(path) => read(path),
            None if self.offline => read(&self.file.with_file_name(STATUS_FILE)),
            None => Ok(sealroom_https::fetch(
                credential.status_url(),
                &crate::did::web_roots(Some(trust)),
            )?),
        }
    }
}
