//! Adds missing certificates and CRLs to a report's endorsements.

use std::time::Instant;

use sealroom_appraisal::{
    Appraiser, Coverage, Endorsements, Product, Report, Subject, VerifiedEndorsement,
};
use sealroom_util::Timestamp;

use crate::{Error, KeyService};

/// What AMD's key service may be asked for. The cache is always used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FetchPolicy {
    /// Nothing.
    CacheOnly,
    /// Missing certificates, and the CRL only if some were missing.
    Certificates,
    /// Missing certificates, and the CRL also if no current one was supplied.
    CertificatesAndCrl,
    /// Missing certificates, and the CRL and the intermediate if a supplied one may be superseded.
    Everything,
}

struct Lookup<'a> {
    service: &'a KeyService,
    appraiser: &'a Appraiser,
    report: &'a Report,
    fetch_policy: FetchPolicy,
    at: Timestamp,
    deadline: Instant,
    problems: Vec<Error>,
}

impl KeyService {
    /// Adds the VCEK, the intermediate and the CRL that `endorsements` lack, as far as it can.
    /// Returns what went wrong on the way. Only an appraisal tells whether that matters.
    #[must_use = "the problems explain a verdict that is undecided"]
    pub fn complete(
        &self,
        report: &Report,
        appraiser: &Appraiser,
        endorsements: &mut Endorsements,
        at: Timestamp,
        fetch_policy: FetchPolicy,
    ) -> Vec<Error> {
        let deadline = Instant::now() + self.limits.lookup;
        let problems = Vec::new();
        let mut lookup =
            Lookup { service: self, appraiser, report, fetch_policy, at, deadline, problems };
        let supplied = appraiser.coverage(report, endorsements, at);
        let found = match &supplied {
            Coverage::LacksVcek(candidates) => lookup.vcek(candidates),
            Coverage::LacksIntermediate(subject) => {
                lookup.cached(*subject).or_else(|| lookup.fetched(*subject))
            }
            Coverage::Unlinked(subject) if fetch_policy == FetchPolicy::Everything => {
                lookup.fetched(*subject).or_else(|| lookup.cached(*subject))
            }
            // More likely forged than new, so not worth a request.
            Coverage::Unlinked(subject) => lookup.cached(*subject),
            Coverage::Chained(_) | Coverage::Unobtainable => None,
        };
        let coverage = match &found {
            Some(item) if lookup.is_in_date(item) => {
                item.add_to(endorsements);
                appraiser.coverage(report, endorsements, at)
            }
            _ => supplied,
        };
        if let Coverage::Chained(product) = coverage {
            lookup.add_crl(product, endorsements, found.is_some());
        }
        lookup.problems
    }
}

impl Lookup<'_> {
    fn vcek(&mut self, candidates: &[Subject]) -> Option<VerifiedEndorsement> {
        let is_signer =
            |vcek: &VerifiedEndorsement| candidates.len() == 1 || vcek.is_signer_of(self.report);
        if let Some(vcek) = candidates.iter().find_map(|each| self.cached(*each).filter(is_signer))
        {
            return Some(vcek);
        }
        let mut other = None;
        for candidate in candidates {
            let earlier = self.problems.len();
            match self.fetched(*candidate) {
                Some(vcek) if is_signer(&vcek) => {
                    // Failed lookups under the other candidate products no longer matter.
                    self.problems.drain(..earlier);
                    return Some(vcek);
                }
                vcek => other = other.or(vcek),
            }
        }
        // A VCEK that did not sign the report shows that it is not genuine, unless the right one
        // could not be fetched.
        other.filter(|_| self.problems.is_empty())
    }

    fn add_crl(&mut self, product: Product, endorsements: &mut Endorsements, looked_up: bool) {
        let subject = Subject::Crl(product);
        let cache = self.service.cache(self.appraiser);
        let was_supplied = self.appraiser.has_current_crl(product, endorsements, self.at);
        let is_wanted = match self.fetch_policy {
            FetchPolicy::CacheOnly => false,
            FetchPolicy::Certificates => looked_up && !was_supplied,
            FetchPolicy::CertificatesAndCrl => !was_supplied,
            FetchPolicy::Everything => true,
        };
        let mut known = cache.read(subject);
        let serves = matches!(&known, Ok(Some(crl)) if self.at <= crl.valid_until())
            && (cache.age(subject).is_some_and(|age| age < self.service.limits.crl_age)
                || self.service.lookups.is_under_way(&cache.key(subject)));
        if is_wanted && !serves && self.service.is_online(self.appraiser) {
            // Another process may have stored a later one since this answer came.
            known = match (self.fetched(subject), known) {
                (Some(new), Ok(Some(old))) if new.is_older_than(&old) => Ok(Some(old)),
                (Some(new), _) => Ok(Some(new)),
                (None, known) => known,
            };
        }
        match known {
            Ok(Some(crl)) if crl.affects_verdict(self.appraiser, endorsements, self.at) => {
                crl.add_to(endorsements);
            }
            // Left out: the cache must not fail a check that the evidence alone would skip.
            Ok(Some(crl)) if !was_supplied => _ = self.is_in_date(&crl),
            Ok(_) => {}
            Err(error) => self.problems.push(error),
        }
    }

    /// An expired certificate counts as absent, since AMD issues another.
    fn cached(&mut self, subject: Subject) -> Option<VerifiedEndorsement> {
        let read = self.service.cache(self.appraiser).read(subject);
        let item = read.map_err(|error| self.problems.push(error)).ok()??;
        (self.at <= item.valid_until()).then_some(item)
    }

    fn fetched(&mut self, subject: Subject) -> Option<VerifiedEndorsement> {
        let fetched = match self.fetch_policy {
            FetchPolicy::CacheOnly => Err(Error::Offline(subject)),
            _ => self.service.fetch(self.appraiser, subject, Some(self.report), self.deadline),
        };
        let fetched = fetched.map_err(|error| self.problems.push(error)).ok()?;
        self.problems.extend(fetched.kept.and_then(Result::err));
        Some(fetched.item)
    }

    /// AMD dates a VCEK from the day it is asked. That must not make an old report look forged.
    fn is_in_date(&mut self, item: &VerifiedEndorsement) -> bool {
        let holds = item.is_valid_at(self.at);
        if !holds {
            let from = item.valid_from();
            let until = item.valid_until();
            self.problems.push(Error::OutOfDate {
                subject: item.subject(),
                from,
                until,
                at: self.at,
            });
        }
        holds
    }
}
