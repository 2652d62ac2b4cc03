//! The certificates and CRLs that come with a report.

use std::sync::Arc;

use sealroom_util::text;

use crate::x509::{Certificate, Crl, Signed};
use crate::{ChipId, Report};

const DER_SEQUENCE: u8 = 0x30;

/// Why bytes could not be added to the [`Endorsements`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EndorsementError {
    /// One input exceeds its size limit.
    #[error("expected at most {limit} bytes of certificate or CRL, found {actual}")]
    TooLarge {
        /// Bytes allowed.
        limit: usize,
        /// Bytes given.
        actual: usize,
    },
    /// There are too many certificates and CRLs.
    #[error("expected at most {} certificates and CRLs", Endorsements::MAX_ITEMS)]
    TooMany,
    /// The DER is neither a certificate nor a CRL.
    #[error("neither a certificate ({as_certificate}) nor a CRL ({as_crl})")]
    Malformed {
        /// The error from parsing it as a certificate.
        as_certificate: String,
        /// The error from parsing it as a CRL.
        as_crl: String,
    },
    /// The bytes are in neither encoding.
    #[error("expected a certificate or a CRL, in DER or PEM")]
    Encoding,
    /// The certificate table, in which a host hands certificates to its guest, is broken.
    #[error("the certificate table {0}")]
    Table(&'static str),
}

/// An unordered, bounded set of certificates and CRLs. Nothing in it is trusted, not even a root
/// certificate.
#[derive(Debug, Clone, Default)]
pub struct Endorsements {
    pub(crate) certificates: Vec<Arc<Certificate>>,
    pub(crate) crls: Vec<Arc<Crl>>,
}

impl Endorsements {
    /// The most certificates and CRLs that a set holds.
    pub const MAX_ITEMS: usize = 32;
    /// The most bytes of DER in one of them.
    pub const MAX_DER_BYTES: usize = 16 << 10;
    /// The most bytes of a PEM bundle.
    pub const MAX_BUNDLE_BYTES: usize = 1 << 20;

    /// Adds one certificate or CRL. A repeat changes nothing.
    pub fn add_der(&mut self, der: &[u8]) -> Result<(), EndorsementError> {
        within(Self::MAX_DER_BYTES, der)?;
        if self.items().any(|item| item.der == der) {
            return Ok(());
        }
        if self.items().count() >= Self::MAX_ITEMS {
            return Err(EndorsementError::TooMany);
        }
        match Certificate::parse(der) {
            Ok(certificate) => self.certificates.push(Arc::new(certificate)),
            Err(as_certificate) => match Crl::parse(der) {
                Ok(crl) => self.crls.push(Arc::new(crl)),
                Err(as_crl) => {
                    return Err(EndorsementError::Malformed { as_certificate, as_crl });
                }
            },
        }
        Ok(())
    }

    /// Adds one item of DER, or every certificate and CRL of a PEM bundle.
    pub fn add_der_or_pem(&mut self, bytes: &[u8]) -> Result<(), EndorsementError> {
        within(Self::MAX_BUNDLE_BYTES, bytes)?;
        // The long-form length of real DER is never valid UTF-8, so no DER is taken for text.
        let Ok(text) = text::decode(bytes) else {
            return match bytes {
                [DER_SEQUENCE, ..] => self.add_der(bytes),
                _ => Err(EndorsementError::Encoding),
            };
        };
        let mut blocks = pem::parse_many(text).map_err(|_| EndorsementError::Encoding)?;
        blocks.retain(|block| matches!(block.tag(), "CERTIFICATE" | "X509 CRL"));
        if blocks.is_empty() {
            return Err(EndorsementError::Encoding);
        }
        blocks.iter().try_for_each(|block| self.add_der(block.contents()))
    }

    /// Adds every item of `other`.
    pub fn merge(&mut self, other: &Self) -> Result<(), EndorsementError> {
        let is_new = |signed: &Signed| self.items().all(|item| item.digest != signed.digest);
        let certificates: Vec<_> =
            other.certificates.iter().filter(|each| is_new(&each.signed)).cloned().collect();
        let crls: Vec<_> = other.crls.iter().filter(|each| is_new(&each.signed)).cloned().collect();
        if self.items().count() + certificates.len() + crls.len() > Self::MAX_ITEMS {
            return Err(EndorsementError::TooMany);
        }
        self.certificates.extend(certificates);
        self.crls.extend(crls);
        Ok(())
    }

    /// Every item, ready for [`Self::add_der`].
    pub fn to_der(&self) -> Vec<Vec<u8>> {
        self.items().map(|item| item.der.clone()).collect()
    }

    /// Whether there is no item at all.
    pub fn is_empty(&self) -> bool {
        self.items().next().is_none()
    }

    /// The chip that each leaf names, unverified. `None` for a leaf that names none, as a VLEK.
    pub fn leaf_chips(&self) -> impl Iterator<Item = Option<ChipId>> {
        self.certificates.iter().filter_map(|each| Some(each.leaf.as_ref()?.chip_id))
    }

    /// Whether a leaf claims `report`'s kind of key, chip and reported TCB. Nothing is verified.
    pub fn names_key_of(&self, report: &Report) -> bool {
        self.certificates.iter().filter_map(|each| each.leaf.as_ref()).any(|leaf| {
            let tcb = leaf.product.map(|product| report.reported_tcb().decode(product));
            let chip = report.chip_id();
            report.signer() == Some(leaf.kind)
                && (chip.is_masked() || leaf.chip_id.is_none_or(|named| named == chip))
                && tcb == leaf.tcb
        })
    }

    /// The items that serve every chip: intermediates, roots and CRLs.
    #[must_use]
    pub fn without_leaves(&self) -> Self {
        let certificates = self.certificates.iter().filter(|each| each.leaf.is_none());
        Self { certificates: certificates.cloned().collect(), crls: self.crls.clone() }
    }

    /// How many of the items are CRLs.
    pub fn crl_count(&self) -> usize {
        self.crls.len()
    }

    pub(crate) fn items(&self) -> impl Iterator<Item = &Signed> {
        let certificates = self.certificates.iter().map(|certificate| &certificate.signed);
        certificates.chain(self.crls.iter().map(|crl| &crl.signed))
    }
}

fn within(limit: usize, bytes: &[u8]) -> Result<(), EndorsementError> {
    match bytes.len() {
        actual if actual > limit => Err(EndorsementError::TooLarge { limit, actual }),
        _ => Ok(()),
    }
}
