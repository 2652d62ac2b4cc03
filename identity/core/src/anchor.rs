//! Checking a certificate chain against the anchor: the trust domain's root key, which every party
//! pins.
//!
//! Each role has exactly one path to the anchor, so there is no path building. A certificate's
//! *label* is its one URI, which names its trust domain, role and owner.

use sealroom_util::Timestamp;
use serde::{Deserialize, Serialize};
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

use crate::{Label, PublicKey, Role, TrustDomain};

const MAX_CERTIFICATE_BYTES: usize = 4096;

/// DER certificates, leaf first, without the anchor's own.
pub type Chain = Vec<Vec<u8>>;

/// Why a chain does not certify a key.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ChainError {
    /// The chain is too short or too long for the role.
    #[error("expected {expected} certificates for the {role} role, found {actual}")]
    Length {
        /// The role asked for.
        role: Role,
        /// Certificates on that role's path.
        expected: usize,
        /// Certificates given.
        actual: usize,
    },
    /// A certificate cannot be read.
    #[error("expected an X.509 certificate with a P-384 key and one role label")]
    Malformed,
    /// The key above a certificate did not sign it.
    #[error("the {0} certificate is not signed under this trust domain's anchor")]
    Signature(Role),
    /// A key is used outside its role.
    #[error("expected a key with the {expected} role, found {actual}")]
    Role {
        /// The role asked for.
        expected: Role,
        /// The role certified.
        actual: Role,
    },
    /// A certificate names another trust domain.
    #[error("expected trust domain {expected}, found {actual}")]
    Domain {
        /// The anchor's domain.
        expected: TrustDomain,
        /// The certificate's.
        actual: TrustDomain,
    },
    /// A certificate's label disagrees with the anchor on simulation.
    #[error("simulated and hardware certificates cannot be mixed")]
    Simulation,
    /// The chain has expired or is not valid yet.
    #[error("the certificate is valid from {from} to {until}, and it is {at}")]
    Validity {
        /// The first valid second.
        from: Timestamp,
        /// The last valid second.
        until: Timestamp,
        /// The time of the check.
        at: Timestamp,
    },
}

/// The trust domain's name and root key, which guests, clients and auditors pin.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Anchor {
    /// The trust domain's name.
    pub domain: TrustDomain,
    /// [`is_non_confidential`](sealroom_util::EvidenceKind::is_non_confidential) of the domain's
    /// kind of evidence. Launch documents and certificates hold only this marker, and only a
    /// [`TrustBundle`](crate::TrustBundle) knows the kind.
    #[serde(rename = "simulated")]
    pub non_confidential: bool,
    /// The anchor key.
    pub key: PublicKey,
}

impl Anchor {
    /// Checks that `chain` leads from a key of `role` to this anchor.
    pub fn check(&self, chain: &[impl AsRef<[u8]>], role: Role) -> Result<Undated, ChainError> {
        let (leaf, issuer) = match (chain, role.issuer()) {
            ([leaf], Role::Anchor) => (leaf, None),
            ([leaf, issuer], issuer_role) if issuer_role != Role::Anchor => {
                (leaf, Some(self.check_link(issuer.as_ref(), issuer_role, &self.key)?))
            }
            (_, issuer_role) => {
                let expected = if issuer_role == Role::Anchor { 1 } else { 2 };
                return Err(ChainError::Length { role, expected, actual: chain.len() });
            }
        };
        let signer = issuer.as_ref().map_or(&self.key, |issuer| &issuer.key);
        let mut leaf = self.check_link(leaf.as_ref(), role, signer)?;
        if let Some(issuer) = issuer {
            leaf.from = leaf.from.max(issuer.from);
            leaf.until = leaf.until.min(issuer.until);
        }
        Ok(Undated(leaf))
    }

    /// Like [`Self::check`], for whichever of [`Role::CLIENTS`] the chain names.
    pub fn check_client(&self, chain: &[impl AsRef<[u8]>]) -> Result<Undated, ChainError> {
        let named =
            chain.first().and_then(|leaf| Contents::read(leaf.as_ref())).map(|it| it.label.role);
        self.check(chain, named.filter(|role| Role::CLIENTS.contains(role)).unwrap_or(Role::Client))
    }

    fn check_link(
        &self,
        der: &[u8],
        role: Role,
        signer: &PublicKey,
    ) -> Result<Contents, ChainError> {
        let certificate = parse(der)?;
        let body = certificate.tbs_certificate.as_ref();
        if !signer.signed_cached(body, &certificate.signature_value.data) {
            return Err(ChainError::Signature(role));
        }
        let contents = Contents::of(&certificate).ok_or(ChainError::Malformed)?;
        let label = &contents.label;
        if label.role != role {
            return Err(ChainError::Role { expected: role, actual: label.role });
        }
        if label.domain != self.domain {
            return Err(ChainError::Domain {
                expected: self.domain.clone(),
                actual: label.domain.clone(),
            });
        }
        if label.non_confidential != self.non_confidential {
            return Err(ChainError::Simulation);
        }
        Ok(contents)
    }
}

/// A chain that leads to the anchor but has not had its dates checked. A guest keeps its verifier's
/// chain in this state until the verifier tells it the date.
#[derive(Debug, Clone)]
pub struct Undated(Contents);

impl Undated {
    /// The leaf's key.
    pub fn key(&self) -> &PublicKey {
        &self.0.key
    }

    /// The leaf's role and name.
    pub fn label(&self) -> &Label {
        &self.0.label
    }

    /// Checks that every certificate of the chain is valid at `at`.
    pub fn at(&self, at: Timestamp) -> Result<Certified, ChainError> {
        let Contents { from, until, .. } = self.0;
        if !(from..=until).contains(&at) {
            return Err(ChainError::Validity { from, until, at });
        }
        Ok(Certified(self.0.clone()))
    }
}

/// A key that the anchor certifies. Only [`Anchor::check`] and [`Undated::at`] make one.
#[derive(Debug, Clone)]
pub struct Certified(Contents);

impl Certified {
    /// The key.
    pub fn key(&self) -> &PublicKey {
        &self.0.key
    }

    /// The key's role and its owner's name.
    pub fn label(&self) -> &Label {
        &self.0.label
    }

    /// The last second at which the chain is valid.
    pub fn until(&self) -> Timestamp {
        self.0.until
    }
}

/// A certificate's parsed fields, which may not be verified yet.
#[derive(Debug, Clone)]
pub(crate) struct Contents {
    pub(crate) key: PublicKey,
    pub(crate) label: Label,
    from: Timestamp,
    until: Timestamp,
}

impl Contents {
    pub(crate) fn read(der: &[u8]) -> Option<Self> {
        Self::of(&parse(der).ok()?)
    }

    fn of(certificate: &X509Certificate<'_>) -> Option<Self> {
        let names = &certificate.subject_alternative_name().ok()??.value.general_names;
        let mut uris = names.iter().filter_map(|name| match name {
            GeneralName::URI(uri) => Some(*uri),
            _ => None,
        });
        let (Some(uri), None) = (uris.next(), uris.next()) else {
            return None;
        };
        Some(Self {
            key: PublicKey::from_der(certificate.public_key().raw).ok()?,
            label: Label::parse(uri)?,
            from: Timestamp::from_unix(certificate.validity().not_before.timestamp()).ok()?,
            until: Timestamp::from_unix(certificate.validity().not_after.timestamp()).ok()?,
        })
    }
}

/// Whether `der` is one X.509 certificate of at most 4 KiB, whatever it says.
pub fn is_certificate(der: &[u8]) -> bool {
    parse(der).is_ok()
}

pub(crate) fn key_of(der: &[u8]) -> Result<PublicKey, ChainError> {
    PublicKey::from_der(parse(der)?.public_key().raw).map_err(|_| ChainError::Malformed)
}

fn parse(der: &[u8]) -> Result<X509Certificate<'_>, ChainError> {
    if der.len() > MAX_CERTIFICATE_BYTES {
        return Err(ChainError::Malformed);
    }
    match X509Certificate::from_der(der) {
        Ok(([], certificate)) => Ok(certificate),
        _ => Err(ChainError::Malformed),
    }
}
