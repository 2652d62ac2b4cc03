//! `sealroom audit verify`.
//!
//! It checks a whole exported log, or one inclusion proof. An inclusion proof shows that one record
//! is in the log under a signed checkpoint.

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::Context;
use sealroom_audit::{InclusionProof, MAX_NOTE_BYTES, Row, Summary};
use serde_json::json;

use super::checked::{Audit, OWNER_ASSERTS};
use super::conclusion;
use super::query::secrets;
use crate::colour::{BAD, GOOD, paint};
use crate::input;
use crate::output::{Output, evidence};
use crate::verify::Conclusion;

const MAX_LISTED: usize = 100;

pub(super) fn run(audit: &Audit, output: Output) -> anyhow::Result<ExitCode> {
    let path = &audit.source.file;
    // Only a regular file can be read twice.
    let start = path.is_file().then(|| input::first_bytes(path, MAX_NOTE_BYTES)).transpose()?;
    let outcome = match start.filter(|start| InclusionProof::begins(start)) {
        Some(bytes) => receipt(audit, &bytes, output).with_context(|| input::name(path)),
        None => export(audit, output),
    };
    outcome.or_else(|error| {
        if let Some(conclusion) = conclusion(&error).filter(|_| output.json) {
            let genuine = (conclusion == Conclusion::NotGenuine).then_some(false);
            let kind = audit.trust.evidence_kind();
            output.report(&json!({ "genuine": genuine, "accepted": false, "simulated": kind.is_non_confidential(), "evidence_kind": kind, "error": format!("{error:#}") }), "")?;
        }
        Err(error)
    })
}

fn receipt(audit: &Audit, bytes: &[u8], output: Output) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(
        !audit.source.has_policy_or_checkpoint(),
        "an inclusion proof is checked alone; to check a log against it, give it as --checkpoint"
    );
    let receipt = InclusionProof::open(bytes, &audit.trust)?;
    let record = receipt.record();
    let size = receipt.checkpoint().size();
    let kind = audit.trust.evidence_kind();
    let json = json!({ "genuine": true, "accepted": true, "simulated": kind.is_non_confidential(), "evidence_kind": kind, "record": record });
    let text = format!(
        "Genuine, on {}: record {} of {size} is {} at {}.\nThe owner signed that the log holds it. Its decision was not repeated, and completeness was not checked.",
        evidence(kind.is_non_confidential()),
        record.index,
        json["record"]["event"],
        record.at
    );
    output.report(&json, text).map(|()| ExitCode::SUCCESS)
}

fn export(audit: &Audit, output: Output) -> anyhow::Result<ExitCode> {
    let mut refused = Vec::<Row>::new();
    let checked = audit.check(|row| {
        refused.extend(
            (row.is_release() && !row.policy_refuses.is_empty() && refused.len() < MAX_LISTED)
                .then(|| row.clone()),
        );
        Ok(())
    })?;
    let anchor = audit.trust.anchor();
    let accepted = checked.summary.policy_refusals == 0;
    let Summary { records, appraisals, claims, releases, refusals, .. } = checked.summary;
    let mut text = format!(
        "{}: the log of {}, on {}.\n\
         Records: {records}. Releases of secrets: {releases}. Refusals: {refusals}.\n\
         Repeated, with the same result: {appraisals} appraisals and {claims} claims.\n\n\
         AMD's signature proves {}.\nThe owner asserts {OWNER_ASSERTS}.\n\n{}\n",
        if accepted {
            paint(GOOD, "Genuine")
        } else {
            paint(BAD, "Genuine, but refused by your policy")
        },
        anchor.domain,
        evidence(anchor.non_confidential),
        audit.amd_proves(),
        checked.notes().join("\n"),
    );
    for row in &refused {
        let sandbox = row.sandbox.map(|id| id.to_string()).unwrap_or_default();
        writeln!(
            text,
            "  record {} at {}: {} to {sandbox} fails {}",
            row.index,
            row.at,
            secrets(row),
            row.policy_refuses.join(", ")
        )?;
    }
    if checked.summary.policy_refusals > refused.len() as u64 {
        text += "`sealroom audit query --policy FILE --refused` lists all of them.";
    }
    let json = json!({
        "genuine": true,
        "accepted": accepted,
        "simulated": anchor.non_confidential,
        "evidence_kind": audit.trust.evidence_kind(),
        "domain": anchor.domain,
        "completeness_checked": checked.summary.complete_to.is_some(),
        "summary": checked.summary,
        "amd_proves": audit.amd_proves(),
        "owner_asserts": OWNER_ASSERTS,
        "notes": checked.notes(),
        "refused_releases": refused,
    });
    output.report(&json, text).map(|()| ExitCode::from(u8::from(!accepted)))
}
