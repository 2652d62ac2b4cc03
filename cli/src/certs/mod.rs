//! AMD's key service and its cache, as commands use them.

mod command;

use std::path::Path;

use sealroom_appraisal::{Appraiser, Endorsements, Policy, Report};
use sealroom_formats::Timestamp;
use sealroom_image_build::Cache;
use sealroom_kds::{Address, KeyService, Limits, Reach, Source};

pub(crate) use self::command::{CertsArgs, run};

/// Where missing certificates come from.
#[derive(Debug, clap::Args)]
pub(crate) struct KeyServiceArgs {
    /// Use no network, only the certificates that are supplied or cached
    #[arg(long)]
    offline: bool,
    /// Ask this mirror in place of AMD's key service
    #[arg(long, env = "SEALROOM_KDS_URL", value_name = "URL")]
    kds_url: Option<Address>,
}

impl KeyServiceArgs {
    /// Touches neither disk nor network.
    pub(crate) fn open(&self) -> anyhow::Result<Completer> {
        let source = Source::chosen(self.offline, self.kds_url.clone());
        Ok(Completer { service: key_service(source), reach: Reach::Certificates })
    }
}

/// Adds what a report's endorsements lack. Threads may share it.
pub(crate) struct Completer {
    service: KeyService,
    reach: Reach,
}

impl Completer {
    /// If `policy` requires a CRL, one is fetched even when the supplied certificates suffice.
    pub(crate) fn for_policy(self, policy: &Policy) -> Self {
        let reach = if policy.requires_crl() { Reach::CertificatesAndCrl } else { self.reach };
        Self { reach, ..self }
    }

    /// Returns warnings to print. An unreadable cache is an error, since it may hold a revocation.
    pub(crate) fn complete(
        &self,
        report: &Report,
        appraiser: &Appraiser,
        endorsements: &mut Endorsements,
        at: Timestamp,
    ) -> anyhow::Result<Vec<String>> {
        let problems = self.service.complete(report, appraiser, endorsements, at, self.reach);
        let warning = |problem| match problem {
            sealroom_kds::Error::CacheRead(_) => Err(problem.into()),
            _ => Ok(problem.to_string()),
        };
        problems.into_iter().map(warning).collect()
    }
}

fn key_service(source: Source) -> KeyService {
    let cache = Cache::from_environment().ok();
    KeyService::new(
        source,
        cache.as_ref().map(Cache::folder).map(Path::to_owned),
        Limits::default(),
    )
}
