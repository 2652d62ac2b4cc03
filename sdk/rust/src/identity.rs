//! Sandboxes' identities, and a workload's rules for them.

use sealroom_credentials::PeerRule;
use sealroom_identity::{SandboxId, SpiffeId, TrustDomain};
use sealroom_proto::v1;
use sealroom_util::Timestamp;
use serde::Serialize;

use crate::link::call;
use crate::records::{malformed, parse};
use crate::{Client, Error, Party};

/// What a workload's policy says about identities and peers.
/// An empty field means the default, or in an update no change.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct IdentityRules {
    /// How long an SVID or credential lasts: 15 to 3600. The default is 900.
    pub lifetime_seconds: Option<u32>,
    /// The audiences that JWT SVIDs may name.
    pub audiences: Vec<String>,
    /// The federated trust domains whose bundles its sandboxes get.
    pub federates_with: Vec<TrustDomain>,
    /// The workloads whose sandboxes may call its own, and be called by them.
    pub peers: Vec<PeerRule>,
}

impl IdentityRules {
    pub(crate) fn to_message(&self) -> v1::IdentityRules {
        v1::IdentityRules {
            lifetime_seconds: self.lifetime_seconds,
            peers: self.peers.iter().map(ToString::to_string).collect(),
            audiences: self.audiences.clone(),
            federates_with: self.federates_with.iter().map(ToString::to_string).collect(),
        }
    }

    pub(crate) fn parse(message: v1::IdentityRules) -> Result<Self, Error> {
        Ok(Self {
            lifetime_seconds: message.lifetime_seconds,
            peers: message.peers.iter().map(parse).collect::<Result<_, _>>()?,
            audiences: message.audiences,
            federates_with: message.federates_with.iter().map(parse).collect::<Result<_, _>>()?,
        })
    }
}

/// A sandbox's latest identity, and what it takes to check it offline. It holds no private key.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Identity {
    /// Its SPIFFE ID.
    pub spiffe_id: SpiffeId,
    /// Its `did:key`.
    pub did_key: String,
    /// Its `did:wba`, the web-based DID of the Agent Network Protocol.
    pub did_wba: String,
    /// The signed document of that DID.
    pub did_document: String,
    /// Its X.509 SVID, in DER.
    pub svid: Vec<u8>,
    /// The roots of its trust domain's SVIDs, in DER.
    pub svid_roots: Vec<Vec<u8>>,
    /// Its credential as `vc+jwt`.
    pub credential_jwt: String,
    /// The same as `vc+cose`.
    pub credential_cose: Vec<u8>,
    /// The same with a Data Integrity proof.
    pub credential_json: String,
    /// The credential's current status list, as `vc+jwt`.
    pub status_list: String,
    /// When the SVID and the credential expire.
    pub expires_at: Timestamp,
    /// Whether it rests on simulated evidence.
    pub simulated: bool,
}

impl Client {
    /// A sandbox's latest identity, while that is valid.
    pub async fn identity(&self, id: SandboxId) -> Result<Identity, Error> {
        let request = v1::GetIdentityRequest { sandbox_id: id.to_string() };
        let answer = call(Party::Verifier, self.verifier().await?.get_identity(request)).await?;
        let identity = answer.identity.unwrap_or_default();
        Ok(Identity {
            spiffe_id: parse(identity.spiffe_id)?,
            did_key: identity.did_key,
            did_wba: identity.did_wba,
            did_document: identity.did_document,
            svid: identity.svid,
            svid_roots: answer.svid_roots,
            credential_jwt: identity.credential_jwt,
            credential_cose: identity.credential_cose,
            credential_json: identity.credential_json,
            status_list: answer.status_list,
            expires_at: Timestamp::from_unix(identity.expires_at).map_err(malformed)?,
            simulated: identity.simulated,
        })
    }
}
