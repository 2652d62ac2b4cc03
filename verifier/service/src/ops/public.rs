//! The documents that anyone may read.

use sealroom_credentials::did;
use sealroom_credentials::vc::Form;
use sealroom_identity::SandboxId;
use sealroom_util::Timestamp;
use serde_json::{Value, json};

use super::Verifier;
use crate::error::Error;

pub(crate) const OIDC_KEYS_PATH: &str = "/oidc/keys";

impl Verifier {
    pub(crate) fn oidc_discovery(&self) -> Value {
        let issuer = self.web_host.origin();
        json!({
            "issuer": issuer,
            "jwks_uri": format!("{issuer}{OIDC_KEYS_PATH}"),
            "authorization_endpoint": "",
            "response_types_supported": ["id_token"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["ES384"],
            "sealroom_simulated": self.anchor.non_confidential,
        })
    }

    pub(crate) fn issuer_document(&self, now: Timestamp) -> Result<Value, Error> {
        Ok(did::issuer_document(
            &self.web_host,
            &self.keys(now)?.all(),
            self.anchor.non_confidential,
        ))
    }

    /// A `did:wba` resolves only while its sandbox's identity is in force.
    pub(crate) fn sandbox_document(
        &self,
        id: SandboxId,
        key_segment: &str,
        now: Timestamp,
    ) -> Result<String, Error> {
        let identity = self.store.read(now, |tx| tx.identities().find(id))?;
        identity
            .filter(|identity| identity.issued.did_wba.rsplit(':').next() == Some(key_segment))
            .map(|identity| identity.did_document)
            .ok_or_else(|| Error::NotFound("no running sandbox has this DID".to_owned()))
    }

    pub(crate) fn status_list(
        &self,
        list: u64,
        form: Form,
        now: Timestamp,
    ) -> Result<Vec<u8>, Error> {
        let withdrawn = self.store.read(now, |tx| tx.identities().withdrawn_on(list))?;
        let withdrawn =
            withdrawn.ok_or_else(|| Error::NotFound(format!("there is no status list {list}")))?;
        self.issuer(&self.keys(now)?, now)
            .status_list(list, &withdrawn, form)
            .map_err(Error::internal)
    }
}
