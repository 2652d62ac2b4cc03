//! Appraises a recorded report again.

use aws_lc_rs::digest::{SHA512, digest};
use sealroom_appraisal::{Policy, Report, ReportData, Verdict};
use sealroom_identity::SandboxId;
use sealroom_util::{Measurement, Sha256Digest, Timestamp};

use super::{Fault, Replay, broken, require};
use crate::record::{Appraisal, RULES};
use crate::{Error, Row};

pub(super) struct Appraised {
    /// The names of the checks that refuse it.
    pub(super) failed: Vec<String>,
    pub(super) attester_key: Sha256Digest,
    pub(super) measurement: Measurement,
}

/// The auditor's policy, without the expectations that the recorded policy already checks.
pub(super) fn without_workload_expectations(policy: Policy) -> Policy {
    policy.unset_keys().into_iter().fold(policy.skipping_report_data(), |policy, key| match key {
        "measurement" => policy.skipping_measurement(),
        "host_data" => policy.skipping_host_data(),
        _ => policy,
    })
}

fn failed(verdict: &Verdict) -> Vec<String> {
    verdict.refusals().map(|check| check.name.clone()).collect()
}

/// Splits `bytes` into fields, each of which starts with its 64-bit length.
fn fields(mut bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (length, rest) = bytes.split_first_chunk()?;
        let field;
        (field, bytes) = rest.split_at_checked(u64::from_be_bytes(*length).try_into().ok()?)?;
        fields.push(field);
    }
    Some(fields)
}

impl Replay {
    pub(super) fn appraise(
        &mut self,
        recorded: &Appraisal,
        at: Timestamp,
        is_grant: bool,
        row: &mut Row,
    ) -> Result<Appraised, Fault> {
        if !(1..=RULES).contains(&recorded.rules) {
            let found = recorded.rules;
            return Err(Error::TooNew(format!(
                "expected rules of version 1 to {RULES}, found {found}"
            ))
            .into());
        }
        let report = Report::parse(&recorded.report.0).map_err(broken)?;
        let endorsements = self.attachments.endorsements(&recorded.endorsements)?;
        let policy = self.attachments.policy(&recorded.policy)?;
        let defined = &self.domain.workload(&recorded.workload)?.policy;
        require(
            if recorded.rules == 1 {
                defined.clone().with_crl_optional_by_default() == *policy
            } else {
                *defined == *policy
            },
            "its policy is not the workload's",
        )?;
        require(
            SandboxId::of_report_id(report.report_id().as_bytes()) == recorded.sandbox,
            "its report is of another sandbox",
        )?;

        let binding = fields(&recorded.binding.0).unwrap_or_default();
        let [b"sealroom handshake v1", b"initiator", _, _, _, attester_key, verifier_key, claims] =
            binding[..]
        else {
            return Err(broken("its binding is not that of a guest's handshake"));
        };
        require(
            self.domain.verifier_keys.iter().any(|key| key.as_der() == verifier_key),
            "its evidence was made for another receiver",
        )?;
        require(
            claims == digest(&SHA512, &recorded.claims.0).as_ref(),
            "its binding covers other claims",
        )?;

        let report_data =
            digest(&SHA512, &recorded.binding.0).as_ref().try_into().map_err(broken)?;
        let policy =
            Policy::clone(&policy).expecting_report_data(ReportData::from_bytes(report_data));
        if let Some(own) = self.own_policy.as_ref().filter(|_| is_grant) {
            row.policy_refuses = failed(&self.appraiser.appraise(&report, &endorsements, own, at));
        }
        row.measurement = Some(report.measurement());
        row.chip_id = Some(report.chip_id());
        Ok(Appraised {
            failed: failed(&self.appraiser.appraise(&report, &endorsements, &policy, at)),
            attester_key: Sha256Digest::of(attester_key),
            measurement: report.measurement(),
        })
    }
}
