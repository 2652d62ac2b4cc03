//! One generation of the verifier's issuing keys, which are rotated together. The anchor, the trust
//! domain's root key, certifies each for its role.

use std::time::Duration;

use sealroom_identity::{
    Anchor, ChainError, Credentials, IssueError, KeyError, PrivateKey, PublicKey, Role,
    SvidAuthority, Terms, Undated,
};
use sealroom_util::Timestamp;
use serde::{Deserialize, Serialize};
use zeroize::{Zeroize, Zeroizing};

use crate::ed25519::Ed25519Key;
use crate::jwk;

const VERSION: u32 = 1;

/// Keys could not be made, read or used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SigningError {
    /// A key failed.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// A certificate could not be made.
    #[error(transparent)]
    Issue(#[from] IssueError),
    /// The anchor does not certify the keys, or no longer does.
    #[error("the issuing keys are not certified: {0}")]
    Chain(#[from] ChainError),
    /// Something stored or to be signed is not as it must be.
    #[error("expected {0}")]
    Unexpected(&'static str),
}

/// The keys that sign SVIDs, credentials and status lists. They cannot be printed.
pub struct IssuerKeys {
    signs_from: Timestamp,
    pub(crate) svid_ca: SvidAuthority,
    pub(crate) svid_ca_key: PublicKey,
    pub(crate) svid_root: Vec<u8>,
    pub(crate) svid_jwt: JoseKey,
    pub(crate) credentials: JoseKey,
    /// Signs the Data Integrity proofs of credentials.
    pub(crate) integrity: Ed25519Key,
    /// The anchor's certificate for `credentials`, whose label names `integrity`.
    pub(crate) certificate: Vec<u8>,
    pub(crate) validity: Undated,
}

pub(crate) struct JoseKey {
    pub(crate) key: PrivateKey,
    pub(crate) id: String,
}

impl JoseKey {
    fn new(key: PrivateKey) -> Self {
        Self { id: jwk::thumbprint(&jwk::of(key.public())), key }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    version: u32,
    signs_from: Timestamp,
    svid_ca: StoredKey,
    #[serde(with = "hex")]
    svid_root: Vec<u8>,
    svid_jwt: StoredKey,
    credentials: StoredKey,
    integrity: Pkcs8,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredKey {
    key: Pkcs8,
    #[serde(with = "hex")]
    certificate: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Pkcs8(#[serde(with = "hex")] Vec<u8>);

impl Drop for Pkcs8 {
    fn drop(&mut self) {
        self.0.zeroize();
    }
}

impl IssuerKeys {
    /// Makes a generation under `anchor_key`, in the form that [`Self::open`] reads. It holds
    /// private keys in the clear.
    pub fn generate(
        anchor: &Anchor,
        anchor_key: &Credentials,
        now: Timestamp,
        signs_from: Timestamp,
        lifetime: Duration,
    ) -> Result<Zeroizing<Vec<u8>>, SigningError> {
        let certified = |key: &PrivateKey, role, name: &str| {
            let chain = anchor_key.certify(key.public(), Terms { role, name, now, lifetime })?;
            let key = Pkcs8(key.to_pkcs8()?.to_vec());
            Ok::<_, SigningError>(StoredKey { key, certificate: chain.concat() })
        };
        let svid_ca = PrivateKey::generate()?;
        let integrity = Ed25519Key::generate()?;
        let integrity_name = integrity.public().to_string();
        let stored = Stored {
            version: VERSION,
            signs_from,
            svid_ca: certified(&svid_ca, Role::SvidCa, "")?,
            svid_root: SvidAuthority::make_root(anchor, &svid_ca, now, now.plus(lifetime))?,
            svid_jwt: certified(&PrivateKey::generate()?, Role::SvidJwt, "")?,
            credentials: certified(
                &PrivateKey::generate()?,
                Role::CredentialIssuer,
                &integrity_name,
            )?,
            integrity: Pkcs8(integrity.to_pkcs8()?.to_vec()),
        };
        let bytes = serde_json::to_vec_pretty(&stored);
        Ok(Zeroizing::new(bytes.map_err(|_| SigningError::Unexpected("keys that serialise"))?))
    }

    /// Reads a generation, and checks that `anchor` certifies each key for its role.
    pub fn open(bytes: &[u8], anchor: &Anchor) -> Result<Self, SigningError> {
        // The parser's own message could quote a key.
        let stored = serde_json::from_slice(bytes).ok().filter(|it: &Stored| it.version == VERSION);
        let stored = stored.ok_or(SigningError::Unexpected("issuing keys of version 1"))?;
        let open = |stored: &StoredKey, role| {
            let key = PrivateKey::from_pkcs8(&stored.key.0)?;
            let chain = anchor.check(&[&stored.certificate], role)?;
            if chain.key() != key.public() {
                return Err(SigningError::Unexpected("each certificate to be of its own key"));
            }
            Ok((key, chain))
        };
        let (svid_ca, _) = open(&stored.svid_ca, Role::SvidCa)?;
        let (credentials, validity) = open(&stored.credentials, Role::CredentialIssuer)?;
        Ok(Self {
            signs_from: stored.signs_from,
            svid_ca_key: svid_ca.public().clone(),
            svid_ca: SvidAuthority::new(anchor, svid_ca, &stored.svid_root)?,
            svid_jwt: JoseKey::new(open(&stored.svid_jwt, Role::SvidJwt)?.0),
            credentials: JoseKey::new(credentials),
            integrity: Ed25519Key::from_pkcs8(&stored.integrity.0)?,
            svid_root: stored.svid_root,
            certificate: stored.credentials.certificate,
            validity,
        })
    }

    /// When this generation takes over from the generation before. It is published from the start.
    pub fn signs_from(&self) -> Timestamp {
        self.signs_from
    }
}
