//! Adds missing certificates and CRLs to a guest's evidence, from AMD's key service and its cache.
//! No transaction is open meanwhile.

use std::time::Duration;

use sealroom_appraisal::Coverage;
use sealroom_kds::{Error as Problem, FetchPolicy, Limits, Rate};
use sealroom_util::Timestamp;

use super::Verifier;
use crate::access::{FailedAppraisal, GuestConnection};
use crate::error::Error;

/// Unauthenticated guests choose which chips are looked up, so look-ups are rate-limited. A guest
/// waits 25 s for its whole call.
pub(crate) fn key_service_limits() -> Limits {
    let mut limits = Limits::default();
    limits.lookup = Duration::from_secs(15);
    limits.rate = Some(Rate { burst: 64, interval: Duration::from_secs(2) });
    limits
}

/// Why the CRL could not be fetched, if it could not.
pub(super) struct CrlOutage(Option<Problem>);

impl CrlOutage {
    /// Fails with an internal error if the outage is the only cause of `failure`, so that the guest
    /// is not refused for it.
    pub(super) fn fail_if_sole_cause(self, failure: &FailedAppraisal) -> Result<(), Error> {
        let lacks_only_crl = failure.refusal.verdict().refusals().all(|check| check.name == "crl");
        self.0.filter(|_| lacks_only_crl).map_or(Ok(()), |problem| Err(undecided(&problem)))
    }
}

impl Verifier {
    /// Fails without a verdict if an outage leaves the certificate chain incomplete, or if the
    /// cache cannot be read.
    pub(super) fn complete_endorsements(
        &self,
        connection: &mut GuestConnection,
        fetch_policy: FetchPolicy,
        now: Timestamp,
    ) -> Result<CrlOutage, Error> {
        let (problems, coverage) = connection.evidence.endorse(|report, endorsements| {
            let problems =
                self.key_service.complete(report, &self.appraiser, endorsements, now, fetch_policy);
            // A guest presents the CRL that it was given, and must keep working after that CRL
            // expires.
            self.appraiser.drop_expired_crls(endorsements, now);
            (problems, self.appraiser.coverage(report, endorsements, now))
        });
        let is_chained = matches!(coverage, Coverage::Chained(_));
        let mut outage = None;
        for problem in problems {
            match problem {
                Problem::Offline(_) => {}
                Problem::CacheRead(_) => return Err(undecided(&problem)),
                _ if !is_chained => return Err(undecided(&problem)),
                _ if fetch_policy == FetchPolicy::CacheOnly => {}
                _ => {
                    tracing::warn!(%problem, "appraising a guest with only the certificates and CRLs already available");
                    outage = outage.or(matches!(
                        problem,
                        Problem::Fetch { .. } | Problem::OutOfDate { .. }
                    )
                    .then_some(problem));
                }
            }
        }
        Ok(CrlOutage(outage))
    }

    /// A copy of the connection whose evidence includes the latest cached CRL.
    pub(super) fn with_latest_crl(
        &self,
        connection: &GuestConnection,
        now: Timestamp,
    ) -> Result<GuestConnection, Error> {
        let mut latest = connection.clone();
        let had_crl = latest.evidence.endorse(|_, set| set.crl_count() > 0);
        self.complete_endorsements(&mut latest, FetchPolicy::CacheOnly, now)?;
        // The CRL has expired. A new handshake fetches the next one from the key service.
        if had_crl && latest.evidence.endorse(|_, set| set.crl_count() == 0) {
            return Err(Error::Stale);
        }
        Ok(latest)
    }
}

fn undecided(problem: &Problem) -> Error {
    Error::Internal(problem.to_string())
}
