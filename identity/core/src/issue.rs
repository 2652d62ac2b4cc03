//! Making certificates.
//!
//! The *anchor* is the trust domain's root key. A certificate's *label* is its one URI, which names
//! its trust domain, role and owner.

use std::time::Duration;

use aws_lc_rs::rand;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyUsagePurpose, PublicKeyData, SanType, SignatureAlgorithm, SigningKey,
};
use sealroom_util::{EvidenceKind, Timestamp};

use crate::anchor::Contents;
use crate::label::BRING_UP;
use crate::{Chain, Credentials, KeyError, Label, PrivateKey, PublicKey, Role, TrustDomain};

/// Certificates start this long before they are made, for peers whose clocks run behind.
const BACKDATING: Duration = Duration::from_secs(300);

/// A certificate could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum IssueError {
    /// The signing key has the wrong role.
    #[error("only a key with the {expected} role may certify the {subject} role")]
    Role {
        /// The role that may sign.
        expected: Role,
        /// The role asked for.
        subject: Role,
    },
    /// A key could not be made or used.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// The certificate could not be encoded.
    #[error("cannot encode the certificate: {0}")]
    Encoding(String),
}

pub(crate) fn encoding(error: rcgen::Error) -> IssueError {
    IssueError::Encoding(error.to_string())
}

/// What a new certificate says about its key.
#[derive(Debug, Clone, Copy)]
pub struct Terms<'a> {
    /// What the key is for.
    pub role: Role,
    /// The [`Label::name`].
    pub name: &'a str,
    /// The time of issue.
    pub now: Timestamp,
    /// How long the certificate lasts.
    pub lifetime: Duration,
}

impl Credentials {
    /// Initialises a trust domain: makes its anchor key and that key's own certificate.
    pub fn new_anchor(
        domain: TrustDomain,
        kind: EvidenceKind,
        now: Timestamp,
        lifetime: Duration,
    ) -> Result<Self, IssueError> {
        let name = if kind == EvidenceKind::BringUp { BRING_UP } else { "" };
        let label = Label {
            non_confidential: kind.is_non_confidential(),
            domain,
            role: Role::Anchor,
            name: name.to_owned(),
        };
        Self::self_signed(&parameters(&label, now, lifetime)?)
    }

    /// Makes a key with no role in any trust domain, for a server that its clients pin.
    pub fn new_pinned(dns_name: &str) -> Result<Self, IssueError> {
        Self::self_signed(&CertificateParams::new([dns_name.to_owned()]).map_err(encoding)?)
    }

    fn self_signed(parameters: &CertificateParams) -> Result<Self, IssueError> {
        let key = PrivateKey::generate()?;
        let certificate = parameters.self_signed(&Signer(key.clone())).map_err(encoding)?;
        Ok(Self { chain: vec![certificate.der().to_vec()], key })
    }

    /// Certifies `subject` in this key's trust domain.
    pub fn certify(&self, subject: &PublicKey, terms: Terms<'_>) -> Result<Chain, IssueError> {
        let expected = terms.role.issuer();
        let own = Contents::read(self.leaf())
            .filter(|own| own.label.role == expected)
            .ok_or(IssueError::Role { expected, subject: terms.role })?;
        let label = Label { role: terms.role, name: terms.name.to_owned(), ..own.label };
        let issuer = Issuer::from_ca_cert_der(&self.leaf().into(), Signer(self.key.clone()))
            .map_err(encoding)?;
        let certificate = parameters(&label, terms.now, terms.lifetime)?
            .signed_by(&Subject(subject), &issuer)
            .map_err(encoding)?;
        let mut chain = vec![certificate.der().to_vec()];
        if expected != Role::Anchor {
            chain.extend(self.chain.iter().cloned());
        }
        Ok(chain)
    }

    /// Makes a new key and certifies it.
    pub fn issue(&self, terms: Terms<'_>) -> Result<Self, IssueError> {
        let key = PrivateKey::generate()?;
        Ok(Self { chain: self.certify(key.public(), terms)?, key })
    }
}

/// What all our certificates share: a validity period, a serial number, a subject and one URI.
pub(crate) fn named(
    non_confidential: bool,
    common_name: &str,
    uri: String,
    now: Timestamp,
    until: Timestamp,
) -> Result<CertificateParams, IssueError> {
    let mut parameters = CertificateParams::default();
    parameters.not_before = now.minus(BACKDATING).into();
    parameters.not_after = until.into();

    let mut serial = [0; 16];
    rand::fill(&mut serial).map_err(|_| KeyError::Library)?;
    parameters.serial_number = Some(serial.to_vec().into());

    let organisation = if non_confidential { "Sealroom (simulated)" } else { "Sealroom" };
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::OrganizationName, organisation);
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    parameters.subject_alt_names = vec![SanType::URI(uri.try_into().map_err(encoding)?)];
    Ok(parameters)
}

/// The standard extensions repeat the label, so that ordinary TLS libraries enforce it too.
fn parameters(
    label: &Label,
    now: Timestamp,
    lifetime: Duration,
) -> Result<CertificateParams, IssueError> {
    let role = label.role.to_string();
    let uri = label.to_string();
    let mut parameters = named(label.non_confidential, &role, uri, now, now.plus(lifetime))?;
    parameters.use_authority_key_identifier_extension = label.role != Role::Anchor;

    let authority =
        |depth| (IsCa::Ca(BasicConstraints::Constrained(depth)), KeyUsagePurpose::KeyCertSign);
    let (is_ca, usage) = match label.role {
        Role::Anchor => authority(1),
        Role::AttesterCa | Role::ClientCa => authority(0),
        // The SVID CA signs under a root of its own, so that no SVID has a path to the anchor.
        Role::Verifier
        | Role::Attester
        | Role::Client
        | Role::Administrator
        | Role::Auditor
        | Role::Host
        | Role::SvidCa
        | Role::SvidJwt
        | Role::CredentialIssuer
        | Role::Web => (IsCa::ExplicitNoCa, KeyUsagePurpose::DigitalSignature),
    };
    parameters.is_ca = is_ca;
    parameters.key_usages = vec![usage];
    if Role::CLIENTS.contains(&label.role) {
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    }
    let server_name = match label.role {
        Role::Verifier => Some(format!("verifier.{}", label.domain)),
        Role::Web => Some(label.name.clone()),
        _ => None,
    };
    if let Some(name) = server_name {
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        parameters.subject_alt_names.push(SanType::DnsName(name.try_into().map_err(encoding)?));
    }
    Ok(parameters)
}

pub(crate) struct Subject<'a>(pub(crate) &'a PublicKey);

impl PublicKeyData for Subject<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0.point()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P384_SHA384
    }
}

pub(crate) struct Signer(pub(crate) PrivateKey);

impl PublicKeyData for Signer {
    fn der_bytes(&self) -> &[u8] {
        self.0.public().point()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        Subject(self.0.public()).algorithm()
    }
}

impl SigningKey for Signer {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.0.sign(message).map_err(|_| rcgen::Error::RemoteKeyError)
    }
}
