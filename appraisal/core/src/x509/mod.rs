//! Certificates and CRLs, read once into the few facts that the checks use.

mod certificate;
mod crl;
mod leaf;
mod wrapping;

use std::fmt;
use std::time::Duration;

use aws_lc_rs::signature::{RSA_PSS_2048_8192_SHA384, UnparsedPublicKey};
use sealroom_util::{Printable, Sha256Digest, Timestamp};
use x509_parser::oid_registry::{
    OID_NIST_HASH_SHA384, OID_X509_COMMON_NAME, OID_X509_ORGANIZATION_NAME,
};
use x509_parser::signature_algorithm::SignatureAlgorithm;
use x509_parser::time::ASN1Time;
use x509_parser::x509::{AlgorithmIdentifier, X509Name};

pub(crate) use certificate::Certificate;
pub(crate) use crl::Crl;
pub(crate) use leaf::Leaf;

/// AMD issues leaves on request, and its clock may run ahead of ours.
const CLOCK_SKEW: Duration = Duration::from_secs(300);
const MGF1: &str = "1.2.840.113549.1.1.8";

/// What a certificate and a CRL have in common.
#[derive(Debug)]
pub(crate) struct Signed {
    pub(crate) der: Vec<u8>,
    pub(crate) digest: Sha256Digest,
    pub(crate) issuer: Name,
    pub(crate) period: Period,
    /// The bytes as received: AMD's are not strict DER, so re-encoding them would change them.
    body: Vec<u8>,
    signature: Vec<u8>,
}

impl Signed {
    fn new(der: &[u8], body: &[u8], signature: &[u8], issuer: &X509Name, period: Period) -> Self {
        Self {
            der: der.to_vec(),
            digest: Sha256Digest::of(der),
            issuer: Name::new(issuer),
            period,
            body: body.to_vec(),
            signature: signature.to_vec(),
        }
    }

    /// Always RSA-PSS with SHA-384: what the object declares never chooses the algorithm.
    pub(crate) fn is_signed_by(&self, issuer: &Certificate) -> bool {
        self.issuer == issuer.subject
            && UnparsedPublicKey::new(&RSA_PSS_2048_8192_SHA384, &issuer.public_key)
                .verify(&self.body, &self.signature)
                .is_ok()
    }
}

/// A distinguished name, whatever the order and the string types of its attributes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Name {
    /// Empty unless there is exactly one.
    pub(crate) common: String,
    others: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Name {
    fn new(name: &X509Name) -> Self {
        let (common, mut others): (Vec<_>, Vec<_>) = name
            .iter_attributes()
            .map(|each| (each.attr_type().as_bytes().to_vec(), each.as_slice().to_vec()))
            .partition(|(oid, _)| oid == OID_X509_COMMON_NAME.as_bytes());
        others.sort();
        let common = match common.as_slice() {
            [(_, text)] => String::from_utf8_lossy(text).into_owned(),
            _ => String::new(),
        };
        Self { common, others }
    }

    /// Whether all but the common names are equal.
    pub(crate) fn has_owner_of(&self, other: &Self) -> bool {
        self.others == other.others
    }

    pub(crate) fn says_simulated(&self) -> bool {
        self.organisation().to_lowercase().contains("simulated")
    }

    fn organisation(&self) -> String {
        self.others
            .iter()
            .find(|(oid, _)| oid == OID_X509_ORGANIZATION_NAME.as_bytes())
            .map(|(_, text)| String::from_utf8_lossy(text).into_owned())
            .unwrap_or_default()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", excerpt(&self.common), excerpt(&self.organisation()))
    }
}

/// Text from a certificate, made short and safe to show.
pub(crate) fn excerpt(text: &str) -> String {
    Printable(&text.chars().take(80).collect::<String>()).to_string()
}

/// The time for which something is valid, both ends included.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Period {
    pub(crate) from: Timestamp,
    pub(crate) until: Timestamp,
}

impl Period {
    fn new(from: ASN1Time, until: ASN1Time) -> Result<Self, String> {
        let convert =
            |time: ASN1Time| Timestamp::from_unix(time.timestamp()).map_err(|e| e.to_string());
        Ok(Self { from: convert(from)?, until: convert(until)? })
    }

    pub(crate) fn contains(self, at: Timestamp) -> bool {
        (self.from.minus(CLOCK_SKEW)..=self.until).contains(&at)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "from {} to {}", self.from, self.until)
    }
}

fn is_amd_algorithm(algorithm: &AlgorithmIdentifier) -> bool {
    let Ok(SignatureAlgorithm::RSASSA_PSS(pss)) = SignatureAlgorithm::try_from(algorithm) else {
        return false;
    };
    *pss.hash_algorithm_oid() == OID_NIST_HASH_SHA384
        && pss
            .mask_gen_algorithm()
            .is_ok_and(|mask| mask.mgf.to_id_string() == MGF1 && mask.hash == OID_NIST_HASH_SHA384)
        && pss.salt_length() == 48
        && pss.trailer_field() == 1
}

/// The parsed value, if the parser consumed all of its input.
fn whole<T, E: fmt::Display>(parsed: Result<(&[u8], T), E>) -> Result<T, String> {
    match parsed {
        Ok(([], value)) => Ok(value),
        Ok((rest, _)) => Err(format!("{} bytes follow its end", rest.len())),
        Err(error) => Err(error.to_string()),
    }
}
