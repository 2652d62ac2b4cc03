//! What the verifier does, free of any transport. The time is passed in.

mod endorsements;
mod guests;
mod identities;
mod peers;
mod public;
mod sandboxes;
#[cfg(test)]
mod tests;
mod workloads;

use sealroom_appraisal::Appraiser;
use sealroom_credentials::did::WebHost;
use sealroom_identity::{Anchor, Credentials, TrustBundle};
use sealroom_kds::KeyService;

pub(crate) use self::endorsements::key_service_limits;
pub(crate) use self::guests::{Admitted, RENEWAL_INTERVAL};
pub(crate) use self::public::OIDC_KEYS_PATH;
pub(crate) use self::workloads::Update;
use crate::federation::Federation;
use crate::keyring::Keyring;
use crate::store::Store;
use crate::vault::Vault;

pub(crate) struct Verifier {
    pub(crate) anchor: Anchor,
    pub(crate) trust: TrustBundle,
    pub(crate) credentials: Credentials,
    pub(crate) attester_ca: Credentials,
    pub(crate) appraiser: Appraiser,
    pub(crate) key_service: KeyService,
    pub(crate) keyring: Keyring,
    pub(crate) federation: Federation,
    pub(crate) web_host: WebHost,
    pub(crate) vault: Vault,
    pub(crate) store: Store,
}
