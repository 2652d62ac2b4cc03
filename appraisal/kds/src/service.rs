//! Asks AMD's key service for one subject, and verifies the answer.
//!
//! A *subject* is what one certificate or CRL is for: a chip's VCEK, an intermediate, or a
//! product's CRL.

use std::path::PathBuf;
use std::time::Instant;

use governor::DefaultDirectRateLimiter;
use sealroom_appraisal::{
    Appraiser, Endorsements, Report, Signer, Subject, VerificationError, VerifiedEndorsement,
};
use sealroom_util::{EvidenceKind, Timestamp};

use crate::cache::Cache;
use crate::error::Failure;
use crate::http::Http;
use crate::single_flight::SingleFlight;
use crate::{Address, Error, Limits, Rate, Stored};

/// Where to fetch what is not cached.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    /// Nowhere: only the cache is used.
    Offline,
    /// AMD's service. It is not asked under a simulated root, since AMD does not know those chips.
    Amd,
    /// The service at this address, under any roots.
    At(Address),
}

impl Source {
    /// The source that `--offline` and `--kds-url` select. `--offline` takes precedence.
    pub fn chosen(offline: bool, mirror: Option<Address>) -> Self {
        if offline { Self::Offline } else { mirror.map_or(Self::Amd, Self::At) }
    }
}

/// A cache, and perhaps a service behind it. Making one touches neither disk nor network.
pub struct KeyService {
    folder: Option<PathBuf>,
    http: Option<Http>,
    serves_simulated: bool,
    vcek_limiter: Option<DefaultDirectRateLimiter>,
    pub(crate) lookups: SingleFlight<Fetched>,
    pub(crate) limits: Limits,
}

#[derive(Clone)]
pub(crate) struct Fetched {
    pub(crate) item: VerifiedEndorsement,
    /// The result of writing it to the cache. `None` if that was not attempted.
    pub(crate) kept: Option<Result<(), Error>>,
}

impl KeyService {
    /// Keeps its answers under `cache`, or without one only briefly in memory.
    pub fn new(source: Source, cache: Option<PathBuf>, limits: Limits) -> Self {
        let (address, serves_simulated) = match source {
            Source::Offline => (None, false),
            Source::Amd => (Some(Address::amd()), false),
            Source::At(address) => (Some(address), true),
        };
        Self {
            folder: cache,
            http: address.map(|address| Http::new(address, limits)),
            serves_simulated,
            vcek_limiter: limits.rate.and_then(Rate::limiter),
            lookups: SingleFlight::new(&limits),
            limits,
        }
    }

    /// Whether a service may be asked under these roots.
    pub fn is_online(&self, appraiser: &Appraiser) -> bool {
        self.http(appraiser).is_some()
    }

    /// Refetches an intermediate or a CRL, and caches it.
    pub fn refresh(
        &self,
        appraiser: &Appraiser,
        subject: Subject,
    ) -> Result<VerifiedEndorsement, Error> {
        let fetched = self.fetch(appraiser, subject, None, Instant::now() + self.limits.lookup)?;
        fetched.kept.transpose().map(|_| fetched.item)
    }

    /// Refetches each cached CRL that is a day old or has expired. Returns what went wrong.
    pub fn refresh_crls(&self, appraiser: &Appraiser, at: Timestamp) -> Vec<Error> {
        let cache = self.cache(appraiser);
        let is_due = |subject: &Subject| {
            let is_old = cache.age(*subject).is_none_or(|age| age >= self.limits.crl_age);
            let is_stale = |crl: VerifiedEndorsement| is_old || crl.valid_until() < at;
            self.is_online(appraiser)
                && cache.read(*subject).is_ok_and(|it| it.is_some_and(is_stale))
        };
        let crls = appraiser.products().map(|(product, _)| Subject::Crl(product));
        crls.filter(is_due).filter_map(|subject| self.refresh(appraiser, subject).err()).collect()
    }

    pub(crate) fn cache<'a>(&'a self, appraiser: &'a Appraiser) -> Cache<'a> {
        Cache { folder: self.folder.as_deref(), appraiser }
    }

    /// A VCEK is kept only if it signed `report`: AMD certifies any TCB that one asks for.
    pub(crate) fn fetch(
        &self,
        appraiser: &Appraiser,
        subject: Subject,
        report: Option<&Report>,
        deadline: Instant,
    ) -> Result<Fetched, Error> {
        let http = self.http(appraiser).ok_or(Error::Offline(subject))?;
        if Instant::now() >= deadline {
            return Err(Failure::Deadline.of(subject));
        }
        let cache = self.cache(appraiser);
        let is_vcek = matches!(subject, Subject::Vcek(..));
        let should_cache = |item: &VerifiedEndorsement| {
            !is_vcek || report.is_some_and(|report| item.is_signer_of(report))
        };
        let look_up = || {
            if is_vcek && self.vcek_limiter.as_ref().is_some_and(|it| it.check().is_err()) {
                return Err(Failure::Busy);
            }
            let _lock = cache.lock_lookup(subject, deadline)?;
            // Another process has just asked, perhaps while this one waited.
            if cache.age(subject).is_some_and(|age| age < self.limits.remember)
                && let Ok(Some(item)) = cache.read(subject)
            {
                return Ok(Fetched { item, kept: Some(Ok(())) });
            }
            let item = self.verify(appraiser, subject, &http.get(subject, deadline)?, deadline)?;
            let kept = should_cache(&item).then(|| self.keep(cache, &item));
            if kept == Some(Ok(Stored::Superseded)) {
                return Err(Failure::Refused("it is older than the cached one".to_owned()));
            }
            Ok(Fetched { item, kept: kept.map(|kept| kept.map(drop)) })
        };
        let shared = self.lookups.share(&cache.key(subject), look_up);
        let mut fetched = shared.map_err(|failure| failure.of(subject))?;
        if fetched.kept.is_none() && should_cache(&fetched.item) {
            fetched.kept = Some(self.keep(cache, &fetched.item).map(drop));
        }
        Ok(fetched)
    }

    fn http(&self, appraiser: &Appraiser) -> Option<&Http> {
        self.http.as_ref().filter(|_| {
            self.serves_simulated || appraiser.roots().evidence_kind() != EvidenceKind::Simulated
        })
    }

    fn verify(
        &self,
        appraiser: &Appraiser,
        subject: Subject,
        body: &[u8],
        deadline: Instant,
    ) -> Result<VerifiedEndorsement, Failure> {
        let refused = |cause: &dyn std::fmt::Display| Failure::Refused(cause.to_string());
        let mut answer = Endorsements::default();
        answer.add_der_or_pem(body).map_err(|error| refused(&error))?;
        let mut first_fault = None;
        for der in answer.to_der() {
            let mut verified = self.cache(appraiser).verify(&der);
            // The ASK is not built in, or AMD has replaced it.
            if let (Subject::Vcek(product, ..), Err(VerificationError::NoIntermediate(_))) =
                (subject, &verified)
            {
                let ask = Subject::Intermediate(product, Signer::Vcek);
                let ask = self.fetch(appraiser, ask, None, deadline);
                let mut helpers = Endorsements::default();
                ask.map_err(|error| refused(&error))?.item.add_to(&mut helpers);
                verified = appraiser.verify_endorsement(&der, &helpers);
            }
            let fault = match verified {
                Ok(item) if item.subject() == subject => return Ok(item),
                Ok(other) => refused(&format_args!("it is the {}", other.subject())),
                Err(error) => refused(&error),
            };
            first_fault.get_or_insert(fault);
        }
        Err(first_fault.unwrap_or_else(|| refused(&"it is empty")))
    }

    fn keep(&self, cache: Cache<'_>, item: &VerifiedEndorsement) -> Result<Stored, Error> {
        let limit = self.limits.cached_files;
        if let Subject::Vcek(product, ..) = item.subject()
            && cache.files(product)?.len() >= limit
        {
            return Err(Error::CacheWrite(format!("it is full at {limit} files for {product}")));
        }
        cache.write(item)
    }
}
