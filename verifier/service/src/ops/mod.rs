//! The verifier's operations, independent of any transport. The current time is passed in.

mod audit;
mod clients;
mod decisions;
mod endorsements;
mod guests;
mod identities;
mod peers;
mod public;
mod refusals;
mod sandboxes;
mod secrets;
#[cfg(test)]
pub(crate) mod tests;
mod webhook;
mod workloads;
mod workspaces;

use std::sync::Arc;

use sealroom_appraisal::Appraiser;
use sealroom_audit::LogKey;
use sealroom_credentials::did::WebHost;
use sealroom_identity::{Anchor, Chain, Credentials, TrustBundle};
use sealroom_kds::KeyService;
use sealroom_util::Timestamp;

pub(crate) use self::decisions::DecisionRequest;
pub(crate) use self::endorsements::key_service_limits;
pub(crate) use self::guests::{Admitted, SandboxStatus};
pub(crate) use self::public::OIDC_KEYS_PATH;
pub(crate) use self::workloads::{Replace, Update};
use crate::access::{Action, Caller, Permit};
use crate::error::Error;
use crate::federation::Federation;
use crate::keyring::Keyring;
use crate::limits::Limits;
use crate::store::{Durable, Store, Tx};
use crate::vault::Vault;

pub(crate) struct Verifier {
    pub(crate) anchor: Anchor,
    pub(crate) trust: TrustBundle,
    pub(crate) credentials: Credentials,
    pub(crate) attester_ca: Credentials,
    pub(crate) client_ca: Chain,
    pub(crate) appraiser: Appraiser,
    pub(crate) key_service: KeyService,
    pub(crate) keyring: Keyring,
    pub(crate) federation: Federation,
    pub(crate) web_host: WebHost,
    pub(crate) log_key: LogKey,
    pub(crate) limits: Limits,
    pub(crate) vault: Arc<Vault>,
    pub(crate) store: Arc<Store>,
}

impl Verifier {
    /// Runs `work` in a write transaction, if the caller is an administrator.
    fn administer<T>(
        &self,
        caller: &Caller,
        now: Timestamp,
        work: impl FnOnce(&Tx<'_>, &Permit<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.store
            .write(now, |tx| work(tx, &caller.authorise(tx, Action::Administer)?))
            .map(Durable::into_inner)
    }

    /// Runs `work` in a read transaction, if the caller is an administrator.
    pub(crate) fn inspect<T>(
        &self,
        caller: &Caller,
        now: Timestamp,
        work: impl FnOnce(&Tx<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.store.read(now, |tx| caller.authorise(tx, Action::Administer).and_then(|_| work(tx)))
    }
}
