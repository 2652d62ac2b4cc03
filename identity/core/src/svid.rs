//! SPIFFE IDs, and the X.509 SVIDs that carry them.

use std::fmt;
use std::str::FromStr;

use rcgen::{BasicConstraints, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyUsagePurpose};
use sealroom_util::{Timestamp, serde_as_text};

use crate::anchor::key_of;
use crate::issue::{Signer, Subject, encoding, named};
use crate::{Anchor, IssueError, PrivateKey, PublicKey, SandboxId, TrustDomain, WorkloadName};

/// Text is not a sandbox's SPIFFE ID.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("expected spiffe://DOMAIN/workload/W/sandbox/ID, found {0:?}")]
pub struct SpiffeIdError(String);

/// `spiffe://DOMAIN/workload/W/sandbox/ID`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SpiffeId {
    /// The trust domain.
    pub domain: TrustDomain,
    /// The workload.
    pub workload: WorkloadName,
    /// The sandbox.
    pub sandbox: SandboxId,
}

impl fmt::Display for SpiffeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "spiffe://{}/workload/{}/sandbox/{}", self.domain, self.workload, self.sandbox)
    }
}

impl FromStr for SpiffeId {
    type Err = SpiffeIdError;

    fn from_str(text: &str) -> Result<Self, SpiffeIdError> {
        let parse = || {
            let parts: Vec<_> = text.strip_prefix("spiffe://")?.splitn(6, '/').collect();
            let [domain, "workload", workload, "sandbox", sandbox] = parts[..] else { return None };
            Some(Self {
                domain: domain.parse().ok()?,
                workload: workload.parse().ok()?,
                sandbox: sandbox.parse().ok()?,
            })
        };
        // SPIFFE IDs are compared as text, so each has one spelling.
        let id = parse().filter(|id| id.to_string() == text);
        id.ok_or_else(|| SpiffeIdError(text.chars().take(128).collect()))
    }
}

serde_as_text!(SpiffeId);

/// A key that signs X.509 SVIDs under a self-signed root, which goes into the SPIFFE bundle.
pub struct SvidAuthority {
    issuer: Issuer<'static, Signer>,
    non_confidential: bool,
}

impl SvidAuthority {
    /// Makes the root certificate of `key`. `anchor`, the trust domain's root key, only supplies
    /// the domain's name and whether it is simulated.
    pub fn make_root(
        anchor: &Anchor,
        key: &PrivateKey,
        now: Timestamp,
        until: Timestamp,
    ) -> Result<Vec<u8>, IssueError> {
        // Roots overlap in one bundle, and some libraries tell them apart by name alone.
        let name = format!("SVID CA {:.16}", key.public().id().to_string());
        let uri = format!("spiffe://{}", anchor.domain);
        let mut parameters = named(anchor.non_confidential, &name, uri, now, until)?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(parameters.self_signed(&Signer(key.clone())).map_err(encoding)?.der().to_vec())
    }

    /// Joins a key with its root.
    pub fn new(anchor: &Anchor, key: PrivateKey, root: &[u8]) -> Result<Self, IssueError> {
        if key_of(root).ok().as_ref() != Some(key.public()) {
            return Err(IssueError::Encoding("the SVID root is of another key".to_owned()));
        }
        let issuer = Issuer::from_ca_cert_der(&root.into(), Signer(key)).map_err(encoding)?;
        Ok(Self { issuer, non_confidential: anchor.non_confidential })
    }

    /// Makes the SVID of `key`, in DER.
    pub fn certify(
        &self,
        id: &SpiffeId,
        key: &PublicKey,
        now: Timestamp,
        until: Timestamp,
    ) -> Result<Vec<u8>, IssueError> {
        let name = id.sandbox.to_string();
        let mut parameters = named(self.non_confidential, &name, id.to_string(), now, until)?;
        parameters.is_ca = IsCa::ExplicitNoCa;
        parameters.use_authority_key_identifier_extension = true;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        Ok(parameters.signed_by(&Subject(key), &self.issuer).map_err(encoding)?.der().to_vec())
    }
}
