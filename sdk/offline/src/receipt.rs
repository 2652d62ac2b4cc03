//! Checking a job receipt against its files, and against the code that should have run.

use std::path::PathBuf;

use sealroom_appraisal::{Appraiser, Check, Endorsements, Outcome, Policy, Roots};
use sealroom_identity::TrustBundle;
use sealroom_receipt::{FILE_NAME, Listing, Unappraised, VerifiedReceipt};
use sealroom_util::{EvidenceKind, Timestamp};
use serde_json::{Value, json};

use crate::{Conclusion, Error, roots_of};

/// What a receipt must show. It needs `trust`, or a launch digest in `policy`.
#[derive(Default)]
#[non_exhaustive]
pub struct ReceiptCheck {
    /// The trust domain whose verifier must have accepted the sandbox. Without it, AMD's roots are
    /// used.
    pub trust: Option<TrustBundle>,
    /// The appraisal policy for the receipt's report.
    pub policy: Policy,
    /// Accepts a workload that is not locked, that is, whose sandboxes may run more than the
    /// image's entry command.
    pub allow_unlocked: bool,
    /// Accepts an entry command that did not exit with 0.
    pub allow_failure: bool,
    /// The folder that must hold exactly the inputs.
    pub input: Option<PathBuf>,
    /// The folder that must hold exactly the outputs, and perhaps the receipt.
    pub output: Option<PathBuf>,
    /// CRLs, and certificates that the receipt lacks.
    pub endorsements: Endorsements,
    /// The time of the appraisal. The default is the receipt's own time, or now if there are
    /// `endorsements`.
    pub at: Option<Timestamp>,
}

/// The result of a [`ReceiptCheck`].
#[non_exhaustive]
pub struct Findings {
    /// The conclusion of all the checks together.
    pub conclusion: Conclusion,
    /// The kind of evidence that the receipt rests on.
    pub evidence_kind: EvidenceKind,
    /// The checks of the report, and then those of the receipt.
    pub checks: Vec<Check>,
    /// The receipt, if its report was accepted. Later checks may still have failed.
    pub proven: Option<VerifiedReceipt>,
}

impl Findings {
    /// The findings as JSON.
    pub fn to_json(&self) -> Value {
        let Self { conclusion, evidence_kind, checks, proven } = self;
        json!({
            "genuine": (*conclusion != Conclusion::Undecided).then_some(*conclusion != Conclusion::NotGenuine),
            "accepted": *conclusion == Conclusion::Accepted,
            "simulated": evidence_kind.is_non_confidential(),
            "evidence_kind": evidence_kind,
            "sandbox": proven.as_ref().map(VerifiedReceipt::sandbox_id),
            "workload": proven.as_ref().map(|it| it.launch().workload()),
            "locked": proven.as_ref().map(|it| it.launch().is_locked()),
            "statement": proven.as_ref().map(VerifiedReceipt::statement),
            "checks": checks,
        })
    }

    /// `found` is whether the check passed, and the actual value. `None` marks the check as
    /// skipped.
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

impl ReceiptCheck {
    /// The roots that its report must lead to.
    pub fn roots(&self) -> Result<Roots, Error> {
        self.trust.as_ref().map_or(Ok(Roots::amd()), roots_of)
    }

    /// Checks the bytes of a `receipt.cose`, with no network.
    pub fn check(&self, receipt: &[u8]) -> Result<Findings, Error> {
        let roots = self.roots()?;
        let policy = self.policy.clone();
        let has_measurement = !policy.unset_keys().contains(&"measurement");
        let skipping = policy.clone().skipping_measurement();
        let policy = if has_measurement { policy } else { skipping.clone() };
        if policy == skipping && self.trust.is_none() {
            return Err(Error::Unanchored);
        }
        let mut findings = Findings {
            conclusion: Conclusion::Accepted,
            evidence_kind: roots.evidence_kind(),
            checks: Vec::new(),
            proven: None,
        };
        let mut receipt = match Unappraised::read(receipt) {
            Err(error @ sealroom_receipt::Error::Changed(_)) => {
                findings.add(
                    "receipt",
                    "it to be as it was signed",
                    Some((false, error.to_string())),
                    Conclusion::NotGenuine,
                );
                return Ok(findings);
            }
            read => read?,
        };
        receipt.endorsements().merge(&self.endorsements)?;
        let at = self.at.unwrap_or_else(|| {
            if self.endorsements.is_empty() { receipt.finished_at() } else { Timestamp::now() }
        });
        let proven = match receipt.appraise(&Appraiser::new(roots), policy, at) {
            Ok(proven) => proven,
            Err(refusal) => {
                let verdict = refusal.verdict();
                return Ok(Findings {
                    conclusion: Conclusion::of(verdict),
                    evidence_kind: verdict.evidence_kind(),
                    checks: verdict.checks().to_vec(),
                    proven: None,
                });
            }
        };
        findings.evidence_kind = proven.evidence_kind();
        findings.checks = proven.accepted().checks().to_vec();

        let launch = proven.launch();
        let statement = proven.statement();
        let accepted_by_domain = self.trust.as_ref().map(|it| {
            proven.verify_credential(it.anchor()).map_or_else(
                |cause| (false, cause),
                |()| (true, launch.anchor().domain.to_string()),
            )
        });
        findings.add(
            "domain",
            "a sandbox that the trusted verifier accepted",
            accepted_by_domain,
            Conclusion::Refused,
        );
        if let Some(stated) = statement.evidence_kind {
            let expected =
                self.trust.as_ref().map_or(proven.evidence_kind(), TrustBundle::evidence_kind);
            let found = (proven.verify_evidence_kind(expected).is_ok(), stated.to_string());
            findings.add("evidence_kind", &expected.to_string(), Some(found), Conclusion::Refused);
        }
        let lock = (!self.allow_unlocked)
            .then(|| (launch.is_locked(), format!("locked: {}", launch.is_locked())));
        findings.add("locked", "a locked workload", lock, Conclusion::Refused);
        let status = (!self.allow_failure)
            .then(|| (statement.exit_status == 0, statement.exit_status.to_string()));
        findings.add("exit_status", "0", status, Conclusion::Refused);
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
