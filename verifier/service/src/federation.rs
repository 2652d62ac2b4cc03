//! SPIFFE federation: where each other trust domain's bundle is, and its latest copy. Bundles are
//! never merged.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use sealroom_audit::record::{Bytes, Event};
use sealroom_credentials::spiffe::Bundle;
use sealroom_identity::{Anchor, TrustBundle, TrustDomain, WorkloadName};
use sealroom_util::{EvidenceKind, Timestamp};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::store::{Store, Tx};

const SOONEST_REFRESH: Duration = Duration::from_secs(30);
const LATEST_REFRESH: Duration = Duration::from_secs(3600);

pub(crate) struct Federation {
    store: Arc<Store>,
    own: Anchor,
    kind: EvidenceKind,
}

/// A federated trust domain, and how its bundle is fetched.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Partner {
    url: String,
    /// `None` to use the system's root certificates.
    web_roots: Option<Vec<Bytes>>,
    /// The domain's `trust.pem`, if Sealroom runs it.
    trust: Option<Vec<Bytes>>,
}

impl Partner {
    pub(crate) fn new(
        url: String,
        web_roots: Option<Vec<Vec<u8>>>,
        trust: Option<&TrustBundle>,
    ) -> Self {
        let stored = |certificates: Vec<Vec<u8>>| certificates.into_iter().map(Bytes).collect();
        let web_roots = web_roots.or(trust.map(|trust| vec![trust.anchor_certificate().to_vec()]));
        Self {
            url,
            web_roots: web_roots.map(stored),
            trust: trust.map(|trust| stored(trust.certificates())),
        }
    }

    pub(crate) fn trust(&self) -> anyhow::Result<Option<TrustBundle>> {
        let open = |stored: &Vec<Bytes>| {
            TrustBundle::from_certificates(plain(stored)).context("no anchor")
        };
        self.trust.as_ref().map(open).transpose()
    }

    fn fetch(&self) -> anyhow::Result<Bundle> {
        Bundle::parse(&self.get(&self.url)?).with_context(|| self.url.clone())
    }

    /// Only the bundle's own server is contacted, so that a credential cannot direct the verifier
    /// elsewhere.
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

    /// The hashes of the IDs of a workload's sandboxes, from the server of its bundle.
    pub(crate) fn running_sandboxes(&self, workload: &WorkloadName) -> anyhow::Result<Vec<u8>> {
        let server = self.url.split('/').nth(2).unwrap_or_default();
        self.get(&format!("https://{server}/workload/{workload}/sandboxes"))
    }

    fn get(&self, url: &str) -> anyhow::Result<Vec<u8>> {
        let roots = self.web_roots.as_deref().map_or_else(sealroom_https::system_roots, plain);
        Ok(sealroom_https::fetch(url, &roots)?)
    }
}

fn plain(stored: &[Bytes]) -> Vec<Vec<u8>> {
    stored.iter().map(|der| der.0.clone()).collect()
}

impl Federation {
    pub(crate) fn new(store: Arc<Store>, own: &TrustBundle) -> Self {
        Self { store, own: own.anchor().clone(), kind: own.evidence_kind() }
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
            self.kind != EvidenceKind::BringUp
                && trust.as_ref().is_none_or(|it| it.evidence_kind() != EvidenceKind::BringUp),
            "a bring-up domain cannot federate"
        );
        self.require_own_kind(trust.map(|trust| trust.anchor().non_confidential))?;
        self.require_own_kind(bundle.simulated())?;
        let url = partner.url.clone();
        let trust = partner.trust.clone().unwrap_or_default();
        self.change(|tx| {
            tx.log().record(Event::Federated { domain: domain.clone(), url, trust })?;
            Ok(tx.partners().put(domain, partner, bundle)?)
        })
    }

    pub(crate) fn fetch_and_join(
        &self,
        domain: &TrustDomain,
        partner: &Partner,
    ) -> anyhow::Result<()> {
        self.join(domain, partner, &partner.fetch()?)
    }

    pub(crate) fn leave(&self, domain: &TrustDomain) -> anyhow::Result<()> {
        self.change(|tx| {
            ensure!(tx.partners().delete(domain)?, "this verifier does not federate with {domain}");
            Ok(tx.log().record(Event::Unfederated { domain: domain.clone() }).map(drop)?)
        })
    }

    /// Replaces the copy of a bundle, but never with an older one.
    pub(crate) fn update(&self, domain: &TrustDomain, bundle: &Bundle) -> anyhow::Result<()> {
        self.require_own_kind(bundle.simulated())?;
        self.change(|tx| {
            let (partner, held) = tx
                .partners()
                .find(domain)?
                .zip(tx.partners().bundle(domain)?)
                .with_context(|| format!("{domain} is no longer federated"))?;
            let expected = held.sequence();
            let actual = bundle.sequence();
            ensure!(
                actual >= expected,
                "expected a bundle of sequence {expected} or later, found {actual}"
            );
            if held != *bundle {
                tx.partners().put(domain, &partner, bundle)?;
            }
            Ok(())
        })
    }

    /// Fetches the bundles whose time in `due` has come. After a failure the last copy stays.
    pub(crate) fn refresh(&self, due: &mut BTreeMap<TrustDomain, Instant>) -> anyhow::Result<()> {
        for (domain, partner) in self.store.read(Timestamp::now(), |tx| tx.partners().list())? {
            if due.get(&domain).is_some_and(|due| Instant::now() < *due) {
                continue;
            }
            let refresh = || {
                let bundle = partner.fetch()?;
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

    /// Fails if one domain's evidence is confidential and the other's is not.
    fn require_own_kind(&self, non_confidential: Option<bool>) -> anyhow::Result<()> {
        ensure!(
            non_confidential.is_none_or(|it| it == self.kind.is_non_confidential()),
            "a trust domain of simulated evidence cannot federate with one of AMD's"
        );
        Ok(())
    }

    fn change(&self, work: impl FnOnce(&Tx<'_>) -> anyhow::Result<()>) -> anyhow::Result<()> {
        Ok(self.store.write(Timestamp::now(), |tx| work(tx).map_err(Error::from)).map(drop)?)
    }
}
