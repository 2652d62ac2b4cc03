//! Appraising saved reports.

use sealroom_appraisal::{Appraiser, Endorsements, Policy, Roots, TcbVersion, Verdict};
use sealroom_evidence::Evidence;
use sealroom_kds::{FetchPolicy, KeyService, Limits, Source};
use sealroom_util::{Timestamp, cache_folder};
use serde_json::{Value, json};

use crate::Error;

/// AMD's key service, with the user's cache. Making it touches neither disk nor network.
pub fn key_service(source: Source) -> KeyService {
    KeyService::new(source, cache_folder(), Limits::default())
}

/// The roots, policy and time under which reports are appraised. Threads may share it.
pub struct ReportAppraiser {
    appraiser: Appraiser,
    supplied: Endorsements,
    service: KeyService,
    policy: Policy,
    at: Timestamp,
}

/// A report and its verdict.
#[non_exhaustive]
pub struct AppraisedReport {
    /// The report, with all the certificates that were found for it.
    pub evidence: Evidence,
    /// The outcome of each check.
    pub verdict: Verdict,
    /// The time as of which the report was appraised.
    pub at: Timestamp,
    /// Trouble with the key service or its cache.
    pub warnings: Vec<String>,
}

impl ReportAppraiser {
    /// Certificates that are neither `supplied` nor in a report's own file come from `source`.
    pub fn new(
        roots: Roots,
        policy: Policy,
        supplied: Endorsements,
        source: Source,
        at: Timestamp,
    ) -> Self {
        Self {
            appraiser: Appraiser::new(roots),
            supplied,
            service: key_service(source),
            policy,
            at,
        }
    }

    /// The policy that reports must meet.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Appraises one report. It blocks while a certificate is fetched.
    pub fn appraise(&self, mut evidence: Evidence) -> Result<AppraisedReport, Error> {
        let Self { appraiser, supplied, service, policy, at } = self;
        let Evidence { report, azure_claims, endorsements, .. } = &mut evidence;
        endorsements.merge(supplied)?;
        let fetch_policy = if policy.requires_crl(appraiser.roots()) {
            FetchPolicy::CertificatesAndCrl
        } else {
            FetchPolicy::Certificates
        };
        let warning = |problem| match problem {
            sealroom_kds::Error::CacheRead(_) => Err(problem),
            _ => Ok(problem.to_string()),
        };
        let problems = service.complete(report, appraiser, endorsements, *at, fetch_policy);
        let warnings = problems.into_iter().map(warning).collect::<Result<_, _>>()?;
        let verdict = match azure_claims {
            Some(claims) => appraiser.appraise_azure(report, claims, endorsements, policy, *at),
            None => appraiser.appraise(report, endorsements, policy, *at),
        };
        Ok(AppraisedReport { evidence, verdict, at: *at, warnings })
    }
}

impl AppraisedReport {
    /// The verdict as JSON.
    pub fn to_json(&self) -> Value {
        let Self { evidence, verdict, at, .. } = self;
        let report = &evidence.report;
        let levels = |tcb: TcbVersion| verdict.product().map(|product| tcb.decode(product));
        json!({
            "genuine": verdict.genuine(),
            "accepted": verdict.is_accepted(),
            "simulated": verdict.evidence_kind().is_non_confidential(),
            "evidence_kind": verdict.evidence_kind(),
            "at": at,
            "claims": {
                "version": report.version(),
                "product": verdict.product(),
                "cpuid": report.cpuid().map(|cpuid| cpuid.to_string()),
                "signer": report.signer().map(|signer| signer.to_string()),
                "vmpl": report.vmpl(),
                "guest_svn": report.guest_svn(),
                "measurement": report.measurement(),
                "report_data": report.report_data(),
                "host_data": report.host_data(),
                "report_id": report.report_id(),
                "chip_id": report.chip_id(),
                "reported_tcb": levels(report.reported_tcb()),
                "current_tcb": levels(report.current_tcb()),
                "committed_tcb": levels(report.committed_tcb()),
                "launch_tcb": levels(report.launch_tcb()),
                "azure_claims": azure_claims(evidence),
            },
            "checks": verdict.checks(),
        })
    }
}

/// The runtime claims of a report in Azure's wrapper: parsed if they are JSON, or else as a string.
pub fn azure_claims(evidence: &Evidence) -> Option<Value> {
    let bytes = evidence.azure_claims.as_ref()?.as_bytes();
    Some(serde_json::from_slice(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into()))
}
