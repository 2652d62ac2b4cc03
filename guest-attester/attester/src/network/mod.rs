//! The workload's network access. The guest has no network card, so all traffic goes through the proxy.

mod code_mode;
mod loopback;
mod mirrors;
mod namespace;
mod trust;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use sealroom_guest_contract::HOST_NAME;
use sealroom_ipc::{EGRESS_PROXY, Policy, SandboxCa};
use sealroom_rules::{Manifest, Rules};
use tokio::sync::watch;

pub(crate) use self::code_mode::FOLDER as PYTHON_FOLDER;
pub(crate) use self::loopback::connect_to_workload;
pub(crate) use self::mirrors::FOLDER as MIRRORS_FOLDER;
pub(crate) use self::namespace::Namespace;
pub(crate) use self::trust::FOLDER as TRUST_FOLDER;
use crate::lock;
use crate::proxy::Proxy;

pub(crate) struct Network {
    proxy: Proxy,
    policy: watch::Receiver<Arc<Policy>>,
    certificate: Vec<u8>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// One for each command manifest (a named list of what a command may use), by its name. `None` is the
    /// workload's own namespace.
    namespaces: BTreeMap<Option<String>, Arc<Namespace>>,
    /// The rules that the namespaces and the files were last updated for.
    applied_rules: Option<Arc<Rules>>,
}

/// The environment variables that make every command find the proxy and trust its CA.
pub(crate) fn variables() -> impl Iterator<Item = (String, String)> {
    let proxies =
        ["HTTP_PROXY", "HTTPS_PROXY"].map(|name| (name, format!("http://{EGRESS_PROXY}:3128")));
    // A port of the host's loopback that a rule names has a listener on the sandbox's.
    let direct = format!("localhost,127.0.0.1,::1,0.0.0.0,{HOST_NAME},.sandbox.internal");
    let proxies = proxies.into_iter().chain([("NO_PROXY", direct)]);
    let proxies = proxies.flat_map(|(name, value)| {
        [(name.to_ascii_lowercase(), value.clone()), (name.to_owned(), value)]
    });
    proxies.chain(trust::VARIABLES.map(|(name, value)| (name.to_owned(), value.to_owned())))
}

impl Network {
    pub(crate) fn start(
        proxy: &Proxy,
        ca: &SandboxCa,
        mut policy: watch::Receiver<Arc<Policy>>,
    ) -> io::Result<Arc<Self>> {
        let network = Arc::new(Self {
            proxy: proxy.clone(),
            policy: policy.clone(),
            certificate: ca.certificate().to_vec(),
            state: Mutex::default(),
        });
        network.namespace(None)?;
        let updater = Arc::clone(&network);
        tokio::spawn(async move {
            while policy.changed().await.is_ok() {
                // The next command tries again, and reports a failure.
                drop(updater.namespace(None));
            }
        });
        Ok(network)
    }

    /// The environment variables that follow the current rules and secrets, for a command under `manifest`.
    pub(crate) fn current_variables(
        &self,
        manifest: Option<&Manifest>,
    ) -> io::Result<BTreeMap<String, String>> {
        // While this is borrowed, no secret's file changes.
        let policy = self.policy.borrow();
        let secrets = crate::secrets::variables(&policy, manifest)?;
        Ok(mirrors::variables(&policy.rules.mirrors).chain(secrets).collect())
    }

    /// The network of the commands under `manifest`, set up for the current rules.
    pub(crate) fn namespace(&self, manifest: Option<&str>) -> io::Result<Arc<Namespace>> {
        let policy = Arc::clone(&self.policy.borrow());
        let mut state = lock(&self.state);
        let manifest = manifest.map(str::to_owned);
        if !state.applied_rules.as_ref().is_some_and(|rules| Arc::ptr_eq(rules, &policy.rules)) {
            trust::publish(&self.certificate, &policy.rules)?;
            code_mode::publish(&policy.rules)?;
            mirrors::publish(&policy.rules.mirrors)?;
            state.namespaces.values().try_for_each(|namespace| namespace.apply(&policy))?;
            state.applied_rules = Some(Arc::clone(&policy.rules));
        }
        if let Some(namespace) = state.namespaces.get(&manifest) {
            return Ok(Arc::clone(namespace));
        }
        let namespace = Arc::new(Namespace::open(manifest.clone(), self.proxy.clone())?);
        state.namespaces.insert(manifest, Arc::clone(&namespace));
        namespace.apply(&policy).map(|()| namespace)
    }
}
