//! Verifies one certificate or CRL under the trusted roots, so that it can be cached.

use std::fmt;
use std::sync::Arc;

use sealroom_util::{Sha256Digest, Timestamp};

use crate::chain::{Chain, Path};
use crate::x509::{Certificate, Crl, Name, Signed};
use crate::{Appraiser, ChipId, EndorsementError, Endorsements, Product, Report, Signer, Tcb};

/// What a certificate or a CRL is for. AMD's key service has one current answer for each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    /// The VCEK of one chip at one set of patch levels.
    Vcek(Product, ChipId, Tcb),
    /// AMD's intermediate certificate: the ASK for VCEKs, or the ASVK for VLEKs.
    Intermediate(Product, Signer),
    /// The root's revocation list.
    Crl(Product),
}

impl Subject {
    /// The product under whose root it belongs.
    pub fn product(self) -> Product {
        match self {
            Self::Vcek(product, ..) | Self::Intermediate(product, _) | Self::Crl(product) => {
                product
            }
        }
    }

    /// `None` unless `certificate` says that it is a VCEK, and whose.
    pub(crate) fn claimed_by(certificate: &Certificate) -> Option<Self> {
        let leaf = certificate.leaf.as_ref().filter(|leaf| leaf.kind == Signer::Vcek)?;
        Some(Self::Vcek(leaf.product?, leaf.chip_id?, leaf.tcb?))
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vcek(product, chip, tcb) => {
                write!(f, "VCEK of {product} chip {} at {tcb}", hex::encode(&chip.as_bytes()[..8]))
            }
            Self::Intermediate(product, Signer::Vcek) => write!(f, "ASK of {product}"),
            Self::Intermediate(product, Signer::Vlek) => write!(f, "ASVK of {product}"),
            Self::Crl(product) => write!(f, "CRL of {product}"),
        }
    }
}

/// Why [`Appraiser::verify_endorsement`] refused a certificate or a CRL.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum VerificationError {
    /// The bytes cannot be read.
    #[error(transparent)]
    Unreadable(#[from] EndorsementError),
    /// The item is a root or a VLEK. Neither is cached: roots are built in, and a VLEK comes with
    /// its evidence.
    #[error("expected a VCEK, an intermediate or a CRL, found {0}")]
    OtherKind(&'static str),
    /// No known intermediate links the VCEK to its root.
    #[error("no known {} signed this VCEK", Subject::Intermediate(*.0, Signer::Vcek))]
    NoIntermediate(Product),
    /// The issuer is not trusted, or did not sign it.
    #[error("it does not verify under a trusted root; it names the issuer {0}")]
    Untrusted(String),
    /// The item is signed, but departs from AMD's profile.
    #[error("it {0}")]
    Profile(&'static str),
}

/// A certificate or a CRL that verifies under an appraiser's roots. Its dates are not checked yet.
#[derive(Debug, Clone)]
pub struct VerifiedEndorsement {
    subject: Subject,
    item: Item,
}

#[derive(Debug, Clone)]
enum Item {
    Vcek { leaf: Arc<Certificate>, intermediate: Vec<u8> },
    Intermediate(Arc<Certificate>),
    Crl(Arc<Crl>),
}

impl VerifiedEndorsement {
    /// What the item is for, according to its signed content.
    pub fn subject(&self) -> Subject {
        self.subject
    }

    /// The item in DER.
    pub fn der(&self) -> &[u8] {
        &self.signed().der
    }

    /// Whether `at` is within the validity period.
    pub fn is_valid_at(&self, at: Timestamp) -> bool {
        self.signed().period.contains(at)
    }

    /// The start of its validity.
    pub fn valid_from(&self) -> Timestamp {
        self.signed().period.from
    }

    /// The end of its validity.
    pub fn valid_until(&self) -> Timestamp {
        self.signed().period.until
    }

    /// A CRL's number.
    pub fn crl_number(&self) -> Option<u128> {
        match &self.item {
            Item::Crl(crl) => crl.number,
            _ => None,
        }
    }

    /// Whether `other` was issued later: by CRL number, and then by date.
    pub fn is_older_than(&self, other: &Self) -> bool {
        (self.crl_number(), self.valid_from()) < (other.crl_number(), other.valid_from())
    }

    /// Whether this is a VCEK whose key signed `report`.
    pub fn is_signer_of(&self, report: &Report) -> bool {
        matches!(&self.item, Item::Vcek { leaf, .. }
            if leaf.leaf.as_ref().is_some_and(|leaf| leaf.signed(report)))
    }

    /// Adds the item even to a full set. Otherwise an attacker could fill the set to keep a CRL
    /// out.
    pub fn add_to(&self, endorsements: &mut Endorsements) {
        if let Item::Vcek { intermediate, .. } = &self.item {
            // If the intermediate does not fit, the chain stays incomplete and the report is
            // refused.
            let _ = endorsements.add_der(intermediate);
        }
        if endorsements.items().any(|item| item.digest == self.signed().digest) {
            return;
        }
        match &self.item {
            Item::Vcek { leaf: certificate, .. } | Item::Intermediate(certificate) => {
                endorsements.certificates.push(Arc::clone(certificate));
            }
            Item::Crl(crl) => endorsements.crls.push(Arc::clone(crl)),
        }
    }

    /// Whether this is a CRL that is either current or revokes a known intermediate.
    pub fn affects_verdict(
        &self,
        appraiser: &Appraiser,
        set: &Endorsements,
        at: Timestamp,
    ) -> bool {
        matches!(&self.item, Item::Crl(crl) if appraiser.is_crl_relevant(crl, &set.certificates, at))
    }

    fn signed(&self) -> &Signed {
        match &self.item {
            Item::Vcek { leaf: certificate, .. } | Item::Intermediate(certificate) => {
                &certificate.signed
            }
            Item::Crl(crl) => &crl.signed,
        }
    }
}

impl Appraiser {
    /// Verifies one certificate or CRL, in DER. `others` may hold the intermediate above a VCEK.
    pub fn verify_endorsement(
        &self,
        der: &[u8],
        others: &Endorsements,
    ) -> Result<VerifiedEndorsement, VerificationError> {
        let mut alone = Endorsements::default();
        alone.add_der(der)?;
        match (alone.certificates.pop(), alone.crls.pop()) {
            (Some(leaf), _) if leaf.leaf.is_some() => self.verify_leaf(leaf, others),
            (Some(authority), _) => self.verify_intermediate(authority),
            (None, Some(crl)) => self.verify_crl(crl),
            (None, None) => Err(EndorsementError::Encoding.into()),
        }
    }

    /// The products that the roots cover, each with the SHA-256 of its root.
    pub fn products(&self) -> impl Iterator<Item = (Product, Sha256Digest)> {
        self.roots().all().map(|root| (root.product, root.certificate.signed.digest))
    }

    fn verify_leaf(
        &self,
        leaf: Arc<Certificate>,
        others: &Endorsements,
    ) -> Result<VerifiedEndorsement, VerificationError> {
        if leaf.leaf.as_ref().is_some_and(|leaf| leaf.kind == Signer::Vlek) {
            return Err(VerificationError::OtherKind("a VLEK"));
        }
        let chain =
            Chain::follow(&leaf, others, self.roots(), &self.signatures, leaf.signed.period.from);
        let (product, intermediate) = match chain.map(|chain| chain.path) {
            Some(Path::Verified { root, intermediate, issues: Signer::Vcek }) => {
                (root.product, intermediate.signed.der.clone())
            }
            Some(Path::NoIntermediate(root) | Path::Broken(root)) => {
                return Err(VerificationError::NoIntermediate(root.product));
            }
            _ => return Err(untrusted(&leaf.signed.issuer)),
        };
        require_profile(&leaf)?;
        let subject =
            Subject::claimed_by(&leaf).filter(|subject| subject.product() == product).ok_or(
                VerificationError::Profile("does not name its root's product, a chip and a TCB"),
            )?;
        Ok(VerifiedEndorsement { subject, item: Item::Vcek { leaf, intermediate } })
    }

    fn verify_intermediate(
        &self,
        certificate: Arc<Certificate>,
    ) -> Result<VerifiedEndorsement, VerificationError> {
        if self.products().any(|(_, root)| root == certificate.signed.digest) {
            return Err(VerificationError::OtherKind("a trusted root"));
        }
        let (root, issues) = (self.roots().above(&certificate.subject))
            .filter(|(root, _)| self.signatures.verify(&certificate.signed, &root.certificate))
            .ok_or_else(|| untrusted(&certificate.signed.issuer))?;
        require_profile(&certificate)?;
        let subject = Subject::Intermediate(root.product, issues);
        Ok(VerifiedEndorsement { subject, item: Item::Intermediate(certificate) })
    }

    fn verify_crl(&self, crl: Arc<Crl>) -> Result<VerifiedEndorsement, VerificationError> {
        let root = (self.roots().all())
            .find(|root| self.signatures.verify(&crl.signed, &root.certificate))
            .ok_or_else(|| untrusted(&crl.signed.issuer))?;
        if let Some(fault) = crl.fault {
            return Err(VerificationError::Profile(fault));
        }
        Ok(VerifiedEndorsement { subject: Subject::Crl(root.product), item: Item::Crl(crl) })
    }
}

fn untrusted(issuer: &Name) -> VerificationError {
    VerificationError::Untrusted(issuer.to_string())
}

fn require_profile(certificate: &Certificate) -> Result<(), VerificationError> {
    certificate.faults.first().map_or(Ok(()), |fault| Err(VerificationError::Profile(fault)))
}
