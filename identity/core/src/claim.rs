//! A claim: a client's signed statement that it attested a newly started guest, and takes it as its
//! sandbox. A guest gets no secret until it is claimed.

use crate::{
    Anchor, Certified, KeyError, PrivateKey, PublicKey, SandboxId, WorkloadName, length_prefixed,
};

/// The signature on a claim is not the client's, or covers something else.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the claim is not signed by the calling client")]
pub struct ClaimError;

/// What a client claims.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    /// The sandbox.
    pub sandbox: SandboxId,
    /// The key of the guest's attester (its first process), as the client saw it when attesting.
    pub attester_key: PublicKey,
    /// The workload whose policy the guest met.
    pub workload: WorkloadName,
}

impl Claim {
    /// Signs the claim for the trust domain whose root key is `anchor`.
    pub fn sign(&self, anchor: &Anchor, key: &PrivateKey) -> Result<Vec<u8>, KeyError> {
        key.sign(&self.signed_bytes(anchor))
    }

    /// Checks that `client` made `signature` over this claim.
    pub fn verify(
        self,
        anchor: &Anchor,
        client: &Certified,
        signature: &[u8],
    ) -> Result<SignedClaim, ClaimError> {
        if !client.key().signed(&self.signed_bytes(anchor), signature) {
            return Err(ClaimError);
        }
        Ok(SignedClaim { claim: self, signature: signature.to_vec() })
    }

    fn signed_bytes(&self, anchor: &Anchor) -> Vec<u8> {
        length_prefixed(&[
            b"sealroom claim v1",
            anchor.key.as_der(),
            self.sandbox.as_bytes(),
            self.attester_key.as_der(),
            self.workload.as_str().as_bytes(),
        ])
    }
}

/// A claim whose signature was checked. Only [`Claim::verify`] makes one.
#[derive(Debug, Clone)]
pub struct SignedClaim {
    claim: Claim,
    signature: Vec<u8>,
}

impl SignedClaim {
    /// What was claimed.
    pub fn claim(&self) -> &Claim {
        &self.claim
    }

    /// The client's signature.
    pub fn signature(&self) -> &[u8] {
        &self.signature
    }
}
