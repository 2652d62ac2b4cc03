//! What `credential verify` reports.

use std::fmt;
use std::process::ExitCode;

use sealroom_credentials::vc::{Credential, Verified};
use sealroom_credentials::{Cause, Refusal};
use sealroom_util::{EvidenceKind, Printable};
use serde::Serialize;

use crate::output::evidence;

#[derive(Serialize)]
pub(super) struct Verdict<'a> {
    accepted: bool,
    /// Whether the trust domain that it was checked against is simulated.
    simulated: bool,
    evidence_kind: EvidenceKind,
    status_checked: bool,
    credential: Option<&'a Credential>,
    refusal: Option<&'a Refusal>,
}

impl<'a> Verdict<'a> {
    pub(super) fn new(
        outcome: &'a Result<Verified, Refusal>,
        evidence_kind: EvidenceKind,
        wants_status: bool,
    ) -> Self {
        let refusal = outcome.as_ref().err();
        Self {
            accepted: outcome.is_ok(),
            simulated: evidence_kind.is_non_confidential(),
            evidence_kind,
            status_checked: wants_status && refusal.is_none_or(|it| it.cause == Cause::Revoked),
            credential: outcome.as_ref().ok().map(Verified::credential),
            refusal,
        }
    }

    pub(super) fn exit_code(&self) -> ExitCode {
        self.refusal.map_or(0, |refusal| meaning(refusal.cause).0).into()
    }
}

/// The exit code, which is that of `verify`, and what it means for the reader.
fn meaning(cause: Cause) -> (u8, &'static str) {
    match cause {
        Cause::Validity => (
            1,
            "It is not valid at this time. Ask for a new one, or check it --at an earlier time.",
        ),
        Cause::Audience | Cause::Challenge => {
            (1, "It was made for another occasion, and may be a replay.")
        }
        Cause::Revoked => (1, "Its sandbox was killed, or no longer meets its workload's policy."),
        Cause::Size | Cause::Depth | Cause::DuplicateKey | Cause::Malformed => {
            (2, "It cannot be read as a credential.")
        }
        Cause::Status => (
            4,
            "It may have been revoked. Give a current list with --status, or do without with --skip-status.",
        ),
        _ => (3, "It is not a genuine credential or presentation of this trust domain."),
    }
}

impl fmt::Display for Verdict<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(refusal) = self.refusal {
            writeln!(f, "Refused. {}\n  {refusal}", meaning(refusal.cause).1)?;
        }
        let Some(credential) = self.credential else { return Ok(()) };
        let subject = &credential.credential_subject;
        let tcb: Vec<_> =
            subject.platform.tcb.iter().map(|(part, level)| format!("{part} {level}")).collect();
        writeln!(f, "Accepted, on {}.", evidence(subject.simulated))?;
        for (name, value) in [
            ("SPIFFE ID", subject.spiffe_id.to_string()),
            ("DID", subject.id.clone()),
            ("ANP DID", subject.did_wba.clone()),
            ("Launch digest", subject.launch_digest.to_string()),
            ("Platform", format!("{} ({})", subject.platform.product, tcb.join(", "))),
            ("Policy", subject.policy_hash.to_string()),
            ("Audit record", subject.audit_record.to_string()),
            ("Issuer", credential.issuer.id.clone()),
            ("Valid until", credential.valid_until.to_string()),
            (
                "Revocation",
                if self.status_checked { "not revoked" } else { "not checked" }.to_owned(),
            ),
        ] {
            writeln!(f, "  {name:<14} {}", Printable(&value))?;
        }
        Ok(())
    }
}
