//! Other trust domains: where each one's bundle is, and its latest copy. Bundles are never merged.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::{Context, ensure};
use sealroom_credentials::spiffe::Bundle;
use sealroom_formats::file::{self, Cause, FileError};
use sealroom_identity::{Anchor, TrustBundle, TrustDomain};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 4 << 20;
const SOONEST_REFRESH: Duration = Duration::from_secs(30);
const LATEST_REFRESH: Duration = Duration::from_secs(3600);

pub(crate) struct Federation {
    folder: PathBuf,
    own: Anchor,
    is_bring_up: bool,
}

/// How one domain's bundle is fetched.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Partner {
    version: u32,
    url: String,
    /// `None` for the system's.
    web_roots: Option<Vec<Der>>,
    /// Its `trust.pem`, if Sealroom runs it.
    trust: Option<Vec<Der>>,
}

#[derive(Serialize, Deserialize)]
struct Der(#[serde(with = "hex")] Vec<u8>);

impl Partner {
    pub(crate) fn new(
        url: String,
        web_roots: Option<Vec<Vec<u8>>>,
        trust: Option<&TrustBundle>,
    ) -> Self {
        let stored = |certificates: Vec<Vec<u8>>| certificates.into_iter().map(Der).collect();
        let web_roots = web_roots.or(trust.map(|trust| vec![trust.anchor_certificate().to_vec()]));
        Self {
            version: VERSION,
            url,
            web_roots: web_roots.map(stored),
            trust: trust.map(|trust| stored(trust.certificates())),
        }
    }

    pub(crate) fn trust(&self) -> anyhow::Result<Option<TrustBundle>> {
        let open =
            |stored: &Vec<Der>| TrustBundle::from_certificates(plain(stored)).context("no anchor");
        self.trust.as_ref().map(open).transpose()
    }

    fn fetch(&self) -> anyhow::Result<Bundle> {
        Bundle::parse(&self.get(&self.url)?).with_context(|| self.url.clone())
    }

    /// Only the server of its bundle is asked, so that its credentials cannot send us elsewhere.
    pub(crate) fn status_list(&self, url: &str) -> anyhow::Result<Vec<u8>> {
        let origin = |url: &str| {
            url.split('/').nth(2).map(|it| it.trim_end_matches(":443").to_ascii_lowercase())
        };
        ensure!(
            origin(url) == origin(&self.url),
            "expected a status list at the server of {}",
            self.url
        );
        self.get(url)
    }

    fn get(&self, url: &str) -> anyhow::Result<Vec<u8>> {
        let roots = self.web_roots.as_deref().map_or_else(sealroom_web::system_roots, plain);
        Ok(sealroom_web::fetch(url, &roots)?)
    }
}

fn plain(stored: &[Der]) -> Vec<Vec<u8>> {
    stored.iter().map(|der| der.0.clone()).collect()
}

impl Federation {
    pub(crate) fn at(folder: PathBuf, own: &TrustBundle) -> Self {
        Self { folder, own: own.anchor().clone(), is_bring_up: own.is_bring_up() }
    }

    /// Federates with `domain`, whose bundle was just fetched as `partner` says.
    pub(crate) fn join(
        &self,
        domain: &TrustDomain,
        partner: &Partner,
        bundle: &Bundle,
    ) -> anyhow::Result<()> {
        ensure!(*domain != self.own.domain, "{domain} is this verifier's own trust domain");
        let trust = partner.trust()?;
        ensure!(
            !self.is_bring_up && !trust.as_ref().is_some_and(TrustBundle::is_bring_up),
            "a bring-up domain cannot federate"
        );
        self.require_own_kind(trust.map(|trust| trust.anchor().simulated))?;
        self.require_own_kind(bundle.simulated())?;
        let _lock = self.lock()?;
        file::write_private(&self.path(domain, "bundle"), bundle.to_json().as_bytes())?;
        Ok(file::write_private(&self.path(domain, "json"), &serde_json::to_vec(partner)?)?)
    }

    pub(crate) fn fetch_and_join(
        &self,
        domain: &TrustDomain,
        partner: &Partner,
    ) -> anyhow::Result<()> {
        self.join(domain, partner, &partner.fetch()?)
    }

    pub(crate) fn leave(&self, domain: &TrustDomain) -> anyhow::Result<()> {
        let _lock = self.lock()?;
        ensure!(self.partner(domain)?.is_some(), "this verifier does not federate with {domain}");
        fs::remove_file(self.path(domain, "bundle"))
            .or_else(|error| absent(&error).then_some(()).ok_or(error))?;
        Ok(fs::remove_file(self.path(domain, "json"))?)
    }

    /// `None` if `domain` is not federated.
    pub(crate) fn bundle(&self, domain: &TrustDomain) -> anyhow::Result<Option<Bundle>> {
        let path = self.path(domain, "bundle");
        let parse =
            |bytes: Vec<u8>| Bundle::parse(&bytes).with_context(|| path.display().to_string());
        read_if_present(&path)?.map(parse).transpose()
    }

    /// Replaces the copy of a bundle, but never with an older one.
    pub(crate) fn update(&self, domain: &TrustDomain, bundle: &Bundle) -> anyhow::Result<()> {
        self.require_own_kind(bundle.simulated())?;
        let _lock = self.lock()?;
        let held =
            self.bundle(domain)?.with_context(|| format!("{domain} is no longer federated"))?;
        let (expected, actual) = (held.sequence(), bundle.sequence());
        ensure!(
            actual >= expected,
            "expected a bundle of sequence {expected} or later, found {actual}"
        );
        if held != *bundle {
            file::write_private(&self.path(domain, "bundle"), bundle.to_json().as_bytes())?;
        }
        Ok(())
    }

    /// Fetches the bundles whose time in `due` has come. After a failure the last copy stays.
    pub(crate) fn refresh(&self, due: &mut BTreeMap<TrustDomain, Instant>) -> anyhow::Result<()> {
        for domain in self.domains()? {
            if due.get(&domain).is_some_and(|due| Instant::now() < *due) {
                continue;
            }
            let refresh = || {
                let bundle =
                    self.partner(&domain)?.context("it is no longer federated")?.fetch()?;
                self.update(&domain, &bundle).map(|()| bundle.refresh_hint())
            };
            let pause = refresh().unwrap_or_else(|error| {
                tracing::warn!(%domain, cause = format!("{error:#}"), "cannot refresh a bundle");
                SOONEST_REFRESH
            });
            due.insert(domain, Instant::now() + pause.clamp(SOONEST_REFRESH, LATEST_REFRESH));
        }
        Ok(())
    }

    fn require_own_kind(&self, simulated: Option<bool>) -> anyhow::Result<()> {
        ensure!(
            simulated.is_none_or(|simulated| simulated == self.own.simulated),
            "a trust domain of simulated evidence cannot federate with one of AMD's"
        );
        Ok(())
    }

    fn domains(&self) -> anyhow::Result<Vec<TrustDomain>> {
        let mut domains = Vec::new();
        for entry in
            fs::read_dir(&self.folder).with_context(|| self.folder.display().to_string())?
        {
            let name = entry?.file_name();
            domains.extend(
                name.to_str()
                    .and_then(|name| name.strip_suffix(".json")?.parse::<TrustDomain>().ok()),
            );
        }
        Ok(domains)
    }

    pub(crate) fn partner(&self, domain: &TrustDomain) -> anyhow::Result<Option<Partner>> {
        let path = self.path(domain, "json");
        let parse = |bytes: Vec<u8>| {
            let partner =
                serde_json::from_slice(&bytes).ok().filter(|it: &Partner| it.version == VERSION);
            partner.with_context(|| {
                format!("{}: expected a partner of version {VERSION}", path.display())
            })
        };
        read_if_present(&path)?.map(parse).transpose()
    }

    fn lock(&self) -> anyhow::Result<fs::File> {
        let lock = fs::File::open(&self.folder).and_then(|folder| folder.lock().map(|()| folder));
        lock.with_context(|| self.folder.display().to_string())
    }

    fn path(&self, domain: &TrustDomain, extension: &str) -> PathBuf {
        self.folder.join(format!("{domain}.{extension}"))
    }
}

fn absent(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound
}

fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>, FileError> {
    match file::read(path, MAX_FILE_BYTES) {
        Err(FileError { cause: Cause::Io(error), .. }) if absent(&error) => Ok(None),
        bytes => bytes.map(Some),
    }
}
