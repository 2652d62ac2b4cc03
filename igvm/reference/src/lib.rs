//! Signed reference values: which launch digests a signed image version has, and what went into it.
//!
//! The document is a COSE_Sign1 (ES384) over the JSON of [`ReferenceValues`].
#![forbid(unsafe_code)]

use std::collections::BTreeMap;

use sealroom_identity::cose::{self, CoseError};
use sealroom_identity::{ImageName, PrivateKey, PublicKey};
use sealroom_image::{ImageId, Platform};
use sealroom_util::{Measurement, Sha256Digest};
use serde::{Deserialize, Serialize};

/// The largest signed document.
pub const MAX_BYTES: usize = 3 << 20;

/// The content type includes the format's version, and the signature covers it.
const CONTENT_TYPE: &str = "application/vnd.sealroom.reference-values.v1+json";

/// Why a document gives no reference values.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReferenceError {
    /// The document exceeds [`MAX_BYTES`].
    #[error("expected reference values of at most {MAX_BYTES} bytes, found {0}")]
    TooLarge(usize),
    /// No trusted signer signed it.
    #[error(transparent)]
    Signature(#[from] CoseError),
    /// What is signed is not reference values.
    #[error("the reference values are malformed: {0}")]
    Malformed(#[from] serde_json::Error),
}

/// What a signer states about one image version.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReferenceValues {
    /// The series of images that this belongs to. One key may sign several.
    pub name: ImageName,
    /// Its position in that series. Later versions have higher numbers.
    pub version: u32,
    /// The image.
    pub image_id: ImageId,
    /// The launch digest of each variant: one for each platform and vCPU count.
    pub digests: Vec<LaunchDigest>,
    /// The SHA-256 of each file in the image's folder.
    pub files: BTreeMap<String, Sha256Digest>,
    /// What it was built from.
    pub inputs: serde_json::Value,
    /// Its bill of materials, in CycloneDX.
    pub sbom: serde_json::Value,
}

/// The launch digest of one variant.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LaunchDigest {
    /// The kind of evidence that the variant gives, which decides the backends that run it.
    pub platform: Platform,
    /// Its number of vCPUs.
    pub vcpus: u32,
    /// The digest.
    pub measurement: Measurement,
}

impl ReferenceValues {
    /// Makes the signed document.
    pub fn sign(&self, key: &PrivateKey) -> Result<Vec<u8>, ReferenceError> {
        let document = cose::sign(key, CONTENT_TYPE, serde_json::to_vec(self)?)?;
        check_size(&document).map(|()| document)
    }

    /// The launch digests on `platform`.
    pub fn measurements(&self, platform: Platform) -> impl Iterator<Item = Measurement> {
        let on_platform = self.digests.iter().filter(move |digest| digest.platform == platform);
        on_platform.map(|digest| digest.measurement)
    }
}

/// Reference values that a trusted signer signed. Only [`Signed::verify`] makes them.
#[derive(Debug, Clone)]
pub struct Signed {
    values: ReferenceValues,
    signer: PublicKey,
}

impl Signed {
    /// Checks that one of `signers` signed `document`, and only then reads it.
    pub fn verify(document: &[u8], signers: &[PublicKey]) -> Result<Self, ReferenceError> {
        check_size(document)?;
        let (signer, payload) = cose::verify(document, CONTENT_TYPE, signers)?;
        Ok(Self { values: serde_json::from_slice(&payload)?, signer: signer.clone() })
    }

    /// What was signed.
    pub fn values(&self) -> &ReferenceValues {
        &self.values
    }

    /// Who signed it.
    pub fn signer(&self) -> &PublicKey {
        &self.signer
    }
}

fn check_size(document: &[u8]) -> Result<(), ReferenceError> {
    if document.len() > MAX_BYTES {
        return Err(ReferenceError::TooLarge(document.len()));
    }
    Ok(())
}
