//! Completes guests' evidence from the key service and its cache. The database is never held.

use std::time::Duration;

use sealroom_appraisal::Coverage;
use sealroom_kds::{Error as Problem, Limits, Rate, Reach};
use sealroom_util::Timestamp;

use super::Verifier;
use crate::access::{GuestConnection, Unfit};
use crate::error::Error;

/// Strangers choose which chips are looked up, and a guest waits 25 s for its whole call.
pub(crate) fn key_service_limits() -> Limits {
    let mut limits = Limits::default();
    limits.lookup = Duration::from_secs(15);
    limits.rate = Some(Rate { burst: 64, interval: Duration::from_secs(2) });
    limits
}

/// Why the CRL could not be fetched, if it could not.
pub(super) struct CrlOutage(Option<Problem>);

impl CrlOutage {
    /// A guest that lacks nothing but the CRL is not to blame.
    pub(super) fn excuse(self, unfit: &Unfit) -> Result<(), Error> {
        let lacks_only_crl = unfit.refusal.verdict().refusals().all(|check| check.name == "crl");
        self.0.filter(|_| lacks_only_crl).map_or(Ok(()), |problem| Err(undecided(&problem)))
    }
}

impl Verifier {
    /// Fails, deciding nothing, if an outage keeps the chain open or the cache cannot be read.
    pub(super) fn complete(
        &self,
        connection: &mut GuestConnection,
        reach: Reach,
        now: Timestamp,
    ) -> Result<CrlOutage, Error> {
        let (problems, coverage) = connection.evidence.endorse(|report, endorsements| {
            let problems =
                self.key_service.complete(report, &self.appraiser, endorsements, now, reach);
            // Guests staple the CRL that they were given, and must outlive it.
            self.appraiser.drop_lapsed_crls(endorsements, now);
            (problems, self.appraiser.coverage(report, endorsements, now))
        });
        let is_chained = matches!(coverage, Coverage::Chained(_));
        let mut outage = None;
        for problem in problems {
            match problem {
                Problem::Offline(_) => {}
                Problem::CacheRead(_) => return Err(undecided(&problem)),
                _ if !is_chained => return Err(undecided(&problem)),
                _ if reach == Reach::CacheOnly => {}
                _ => {
                    tracing::warn!(%problem, "a guest is judged with what is at hand");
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

    /// The connection as a later call judges it: with the CRL that is cached by now.
    pub(super) fn with_latest_crl(
        &self,
        connection: &GuestConnection,
        now: Timestamp,
    ) -> Result<GuestConnection, Error> {
        let mut latest = connection.clone();
        let had_crl = latest.evidence.endorse(|_, set| set.crl_count() > 0);
        self.complete(&mut latest, Reach::CacheOnly, now)?;
        // A new handshake asks the service for the next one.
        if had_crl && latest.evidence.endorse(|_, set| set.crl_count() == 0) {
            return Err(Error::Stale);
        }
        Ok(latest)
    }
}

fn undecided(problem: &Problem) -> Error {
    Error::Internal(problem.to_string())
}
