//! The workload's way to the network. The guest has no network card, so there is no other.

mod addresses;
mod code_mode;
mod loopback;
mod names;
mod outside;
mod site;
mod trust;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use sealroom_channel::Opener;
use sealroom_egress::{Authority, Policy, Proxy};
use sealroom_guest_boot::Confinement;
use sealroom_rules::Rules;
use tokio::sync::watch;

pub(crate) use self::code_mode::FOLDER as PYTHON_FOLDER;
pub(crate) use self::loopback::connect_to_workload;
pub(crate) use self::site::Site;
pub(crate) use self::trust::FOLDER as TRUST_FOLDER;
use crate::lock;
use crate::verifier::Verifier;

pub(crate) struct Network {
    proxy: Arc<Proxy>,
    policy: watch::Receiver<Arc<Policy>>,
    certificate: Vec<u8>,
    confinement: Arc<Confinement>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By the name of their manifest.
    sites: BTreeMap<Option<String>, Arc<Site>>,
    followed: Option<Arc<Rules>>,
    has_covered: bool,
}

/// What every command gets, so that it finds the proxy and trusts it.
pub(crate) fn variables() -> impl Iterator<Item = (String, String)> {
    let proxies = ["HTTP_PROXY", "HTTPS_PROXY"]
        .map(|name| (name, format!("http://{}:3128", addresses::PROXY)));
    let proxies = proxies.into_iter().chain([("NO_PROXY", ".sandbox.internal".to_owned())]);
    let proxies = proxies.flat_map(|(name, value)| {
        [(name.to_ascii_lowercase(), value.clone()), (name.to_owned(), value)]
    });
    proxies.chain(trust::VARIABLES.map(|(name, value)| (name.to_owned(), value.to_owned())))
}

impl Network {
    pub(crate) fn start(
        opener: Opener,
        verifier: &Arc<Verifier>,
        confinement: Arc<Confinement>,
    ) -> io::Result<Arc<Self>> {
        let (authority, mut policy) = (Authority::generate()?, verifier.policy());
        let certificate = authority.certificate().to_vec();
        let proxy = Proxy::new(
            policy.clone(),
            outside::Channel { opener, verifier: Arc::clone(verifier) },
            authority,
        );
        let network = Arc::new(Self {
            proxy,
            policy: policy.clone(),
            certificate,
            confinement,
            state: Mutex::default(),
        });
        network.site(None)?;
        let follower = Arc::clone(&network);
        tokio::spawn(async move {
            while policy.changed().await.is_ok() {
                // The next command tries again, and reports a failure.
                drop(follower.site(None));
            }
        });
        Ok(network)
    }

    /// The network of the commands under `manifest`, set up for the rules of this moment.
    pub(crate) fn site(&self, manifest: Option<&str>) -> io::Result<Arc<Site>> {
        let (policy, mut state, manifest) =
            (Arc::clone(&self.policy.borrow()), lock(&self.state), manifest.map(str::to_owned));
        if !state.followed.as_ref().is_some_and(|rules| Arc::ptr_eq(rules, &policy.rules)) {
            trust::publish(&self.certificate, &policy.rules)?;
            code_mode::publish(&policy.rules)?;
            if !state.has_covered && !policy.rules.egress.rules().is_empty() {
                trust::cover_bundles(&self.confinement)?;
                state.has_covered = true;
            }
            state.sites.values().try_for_each(|site| site.follow(&policy))?;
            state.followed = Some(Arc::clone(&policy.rules));
        }
        if let Some(site) = state.sites.get(&manifest) {
            return Ok(Arc::clone(site));
        }
        let site = Site::open(manifest.clone(), Arc::clone(&self.proxy), self.policy.clone())?;
        state.sites.insert(manifest, Arc::clone(&site));
        site.follow(&policy).map(|()| site)
    }
}
