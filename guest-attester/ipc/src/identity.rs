//! The sandbox's identity, as the verifier last issued it.

use std::collections::BTreeMap;

use sealroom_credentials::vc::Subject;
use sealroom_util::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Bytes, Secret};

/// An SVID and a W3C Verifiable Credential, with the bundles that came with them. The workload may have all of
/// it.
#[derive(Clone, Serialize, Deserialize)]
pub struct IssuedIdentity {
    /// What the credential says.
    pub subject: Subject,
    /// When the SVID and the credential expire.
    pub expires_at: Timestamp,
    /// The X.509 SVID's chain, in DER.
    pub svid: Bytes,
    /// In PKCS#8. The workload gets it, so it proves nothing to any part of Sealroom.
    pub svid_key: Secret,
    /// The document of its `did:wba`.
    pub did_document: String,
    /// The credential with a Data Integrity proof.
    pub credential_json: String,
    /// The credential as a JWT.
    pub credential_jwt: String,
    /// The credential in COSE.
    pub credential_cose: Bytes,
    /// The SPIFFE bundles of this trust domain and those that the workload federates with, by name.
    pub bundles: BTreeMap<String, String>,
}
