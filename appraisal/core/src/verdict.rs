//! What an appraisal found.

use std::fmt;
use std::sync::Arc;

use sealroom_util::{EvidenceKind, Printable};
use serde::{Deserialize, Serialize};

use crate::{Product, Report};

/// How one check ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Outcome {
    /// The evidence is as expected.
    Passed,
    /// The evidence is not as expected.
    Failed,
    /// The policy asks for nothing here, or the check does not apply to this evidence.
    Skipped,
    /// Something that the check needs is missing. The report is not accepted.
    Undecided,
}

impl Outcome {
    /// Whether this outcome keeps a report from being accepted.
    pub fn refuses(self) -> bool {
        matches!(self, Self::Failed | Self::Undecided)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
            Self::Undecided => "undecided",
        })
    }
}

/// One comparison of the evidence with what was expected.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    /// A stable name in snake case.
    pub name: String,
    /// How the check ended.
    pub outcome: Outcome,
    /// What was wanted.
    pub expected: String,
    /// What was found.
    pub actual: String,
    /// What to do about it, if the outcome refuses the report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
}

impl Check {
    pub(crate) fn new(
        name: &str,
        outcome: Outcome,
        expected: impl Into<String>,
        actual: impl Into<String>,
    ) -> Self {
        Self {
            name: name.to_owned(),
            outcome,
            expected: expected.into(),
            actual: actual.into(),
            advice: None,
        }
    }

    pub(crate) fn that(
        name: &str,
        holds: bool,
        expected: impl Into<String>,
        actual: impl Into<String>,
    ) -> Self {
        let outcome = if holds { Outcome::Passed } else { Outcome::Failed };
        Self::new(name, outcome, expected, actual)
    }

    pub(crate) fn or_advise(mut self, advice: impl fmt::Display) -> Self {
        if self.outcome.refuses() && self.advice.is_none() {
            self.advice = Some(advice.to_string());
        }
        self
    }
}

impl fmt::Display for Check {
    /// One line, safe to print even if the check came from another party.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [name, expected, actual] =
            [&self.name, &self.expected, &self.actual].map(|text| Printable(text));
        write!(f, "{name} {}: expected {expected}, actual {actual}", self.outcome)
    }
}

pub(crate) struct Findings {
    pub(crate) report: Report,
    pub(crate) product: Option<Product>,
    pub(crate) kind: EvidenceKind,
    /// The checks that decide whether the report is genuine. No policy changes them.
    pub(crate) authenticity: Vec<Check>,
    /// The checks that the policy governs.
    pub(crate) acceptance: Vec<Check>,
}

/// The result of every check on one report.
#[derive(Debug, Clone)]
#[must_use = "a report is only a claim until its verdict is read"]
pub struct Verdict {
    report: Report,
    product: Option<Product>,
    kind: EvidenceKind,
    genuine: Option<bool>,
    checks: Arc<[Check]>,
}

impl Verdict {
    pub(crate) fn new(findings: Findings) -> Self {
        let Findings { report, product, kind, authenticity, acceptance } = findings;
        let any = |outcome| authenticity.iter().any(|check| check.outcome == outcome);
        let genuine = match (any(Outcome::Failed), any(Outcome::Undecided)) {
            (true, _) => Some(false),
            (false, true) => None,
            (false, false) => Some(true),
        };
        let checks = authenticity.into_iter().chain(acceptance).collect();
        Self { report, product, kind, genuine, checks }
    }

    /// Whether a chip under the roots signed the report. `None` if a certificate is missing.
    pub fn genuine(&self) -> Option<bool> {
        self.genuine
    }

    /// Whether the report is genuine and meets the policy.
    pub fn is_accepted(&self) -> bool {
        self.refusals().next().is_none()
    }

    /// The kind of the roots, or `Simulated` if the evidence itself says that it is.
    pub fn evidence_kind(&self) -> EvidenceKind {
        self.kind
    }

    /// The product that the report names or, for version 2, that its certificate names.
    pub fn product(&self) -> Option<Product> {
        self.product
    }

    /// Every check, those of authenticity first.
    pub fn checks(&self) -> &[Check] {
        &self.checks
    }

    /// The checks that keep the report from being accepted.
    pub fn refusals(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| check.outcome.refuses())
    }

    /// The only way to an [`Accepted`].
    pub fn into_accepted(self) -> Result<Accepted, Refusal> {
        if self.is_accepted() { Ok(Accepted(self)) } else { Err(Refusal(self)) }
    }
}

/// Proof that a report was genuine and met a policy.
#[derive(Debug, Clone)]
pub struct Accepted(Verdict);

impl Accepted {
    /// The report, whose fields can now be trusted.
    pub fn report(&self) -> &Report {
        &self.0.report
    }

    /// The product that the report or its certificate names.
    pub fn product(&self) -> Option<Product> {
        self.0.product
    }

    /// The kind of evidence that the proof rests on.
    pub fn evidence_kind(&self) -> EvidenceKind {
        self.0.kind
    }

    /// What was checked and what was skipped.
    pub fn checks(&self) -> &[Check] {
        self.0.checks()
    }
}

/// A report was not accepted.
#[derive(Debug, Clone)]
pub struct Refusal(Verdict);

impl Refusal {
    /// Every check.
    pub fn verdict(&self) -> &Verdict {
        &self.0
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = if self.0.kind.is_non_confidential() { "simulated " } else { "" };
        let summary = match self.0.genuine {
            Some(true) => "is refused by policy",
            Some(false) => "is not genuine",
            None => "cannot be appraised",
        };
        write!(f, "the {label}evidence {summary}")?;
        self.0.refusals().try_for_each(|check| write!(f, "; {check}"))
    }
}

impl std::error::Error for Refusal {}
