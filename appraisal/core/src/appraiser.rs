//! Appraises an SEV-SNP report: runs every check of its authenticity, and then those of the policy.

use sealroom_util::{EvidenceKind, Timestamp};

use crate::chain::{Chain, SignatureCache};
use crate::checks::{self, Revocation};
use crate::verdict::Findings;
use crate::{AzureClaims, Check, Endorsements, Outcome, Policy, Report, Roots, Verdict};

/// Appraises reports under one set of roots. Share one instance: it caches signature checks.
#[derive(Debug)]
pub struct Appraiser {
    roots: Roots,
    pub(crate) signatures: SignatureCache,
}

/// The result of checking a report against one candidate leaf certificate.
struct Attempt<'a> {
    chain: Chain<'a>,
    revocation: Revocation<'a>,
    checks: Vec<Check>,
}

impl Attempt<'_> {
    /// Counts failed, then undecided checks. The lowest count is the best attempt.
    fn distance(&self) -> [usize; 2] {
        [Outcome::Failed, Outcome::Undecided]
            .map(|outcome| self.checks.iter().filter(|check| check.outcome == outcome).count())
    }
}

impl Appraiser {
    /// An appraiser that trusts `roots` and nothing else.
    pub fn new(roots: Roots) -> Self {
        Self { roots, signatures: SignatureCache::default() }
    }

    /// The trusted roots.
    pub fn roots(&self) -> &Roots {
        &self.roots
    }

    /// Appraises `report` as of the time `at`. A failed check does not stop the others.
    pub fn appraise(
        &self,
        report: &Report,
        endorsements: &Endorsements,
        policy: &Policy,
        at: Timestamp,
    ) -> Verdict {
        Verdict::new(self.findings(report, endorsements, policy, at))
    }

    /// Like [`Self::appraise`], but genuine only if the report data also holds the digest of
    /// `claims`.
    pub fn appraise_azure(
        &self,
        report: &Report,
        claims: &AzureClaims,
        endorsements: &Endorsements,
        policy: &Policy,
        at: Timestamp,
    ) -> Verdict {
        let mut findings = self.findings(report, endorsements, policy, at);
        findings.authenticity.push(claims.binding(report));
        Verdict::new(findings)
    }

    fn findings(
        &self,
        report: &Report,
        endorsements: &Endorsements,
        policy: &Policy,
        at: Timestamp,
    ) -> Findings {
        let mut authenticity = vec![checks::report_format(report)];
        let (chain, revocation) = match self.best_attempt(report, endorsements, at) {
            Some(attempt) => {
                authenticity.extend(attempt.checks);
                (Some(attempt.chain), attempt.revocation)
            }
            None => {
                authenticity.extend(checks::without_leaf(report));
                (None, Revocation::NoChain)
            }
        };
        let product = checks::product_of(report, chain.as_ref());
        let says_simulated =
            chain.as_ref().is_some_and(|chain| chain.certificate.signed.issuer.says_simulated());
        let kind =
            if says_simulated { EvidenceKind::Simulated } else { self.roots.evidence_kind() };
        let leaf = chain.map(|chain| chain.leaf);
        let mut acceptance = checks::guest(report, &policy.guest);
        acceptance.extend(checks::platform(report, product, leaf, &policy.platform));
        acceptance.push(revocation.crl_check(policy.requires_crl(&self.roots), at));
        acceptance.extend(checks::firmware(report, product, &policy.firmware));
        Findings { report: report.clone(), product, kind, authenticity, acceptance }
    }

    /// Tries each leaf certificate (VCEK or VLEK), since `endorsements` may hold leaves of other
    /// chips, of older firmware or of other dates.
    fn best_attempt<'a>(
        &'a self,
        report: &Report,
        endorsements: &'a Endorsements,
        at: Timestamp,
    ) -> Option<Attempt<'a>> {
        endorsements
            .certificates
            .iter()
            .filter_map(|certificate| {
                Chain::follow(certificate, endorsements, &self.roots, &self.signatures, at)
            })
            .map(|chain| {
                let revocation = Revocation::new(&chain, endorsements, &self.signatures);
                let mut checks = checks::authenticity(report, &chain, &self.roots, at);
                checks.push(revocation.revocation_check());
                Attempt { chain, revocation, checks }
            })
            .min_by_key(Attempt::distance)
    }
}
