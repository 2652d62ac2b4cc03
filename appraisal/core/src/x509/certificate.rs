//! A root, intermediate or leaf certificate.

use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::{DistributionPointName, GeneralName, ParsedExtension};
use x509_parser::oid_registry::{OID_X509_EXT_BASIC_CONSTRAINTS, OID_X509_EXT_KEY_USAGE};
use x509_parser::prelude::FromDer;
use x509_parser::x509::X509Version;

use super::{Leaf, Name, Period, Signed, is_amd_algorithm, whole, wrapping};

#[derive(Debug)]
pub(crate) struct Certificate {
    pub(crate) signed: Signed,
    pub(crate) subject: Name,
    pub(crate) serial: Vec<u8>,
    pub(crate) crl_urls: Vec<String>,
    /// Present if the subject is a VCEK or a VLEK. Anything else must meet the rules for a CA.
    pub(crate) leaf: Option<Leaf>,
    /// The rules of AMD's profile that the certificate breaks by itself.
    pub(crate) faults: Vec<&'static str>,
    pub(super) public_key: Vec<u8>,
}

impl Certificate {
    pub(crate) fn parse(der: &[u8]) -> Result<Self, String> {
        let x509 = whole(X509Certificate::from_der(der))?;
        let subject = Name::new(x509.subject());
        let leaf = Leaf::read(&subject, &x509);
        let period = Period::new(x509.validity.not_before, x509.validity.not_after)?;
        let body = x509.tbs_certificate.as_ref();
        let signed = Signed::new(der, body, &x509.signature_value.data, x509.issuer(), period);
        Ok(Self {
            subject,
            serial: x509.serial.to_bytes_be(),
            crl_urls: crl_urls(&x509),
            faults: faults(&x509, &signed, leaf.as_ref()),
            signed,
            leaf,
            public_key: x509.public_key().subject_public_key.data.to_vec(),
        })
    }
}

fn faults(x509: &X509Certificate, signed: &Signed, leaf: Option<&Leaf>) -> Vec<&'static str> {
    let understood = [OID_X509_EXT_BASIC_CONSTRAINTS, OID_X509_EXT_KEY_USAGE];
    let mut rules = vec![
        (x509.version == X509Version::V3, "is not X.509 version 3"),
        (is_amd_algorithm(&x509.signature), "does not declare RSA-PSS with SHA-384"),
        (wrapping::is_plain(signed), wrapping::FAULT),
        (x509.extensions_map().is_ok(), "repeats an extension"),
        (
            x509.iter_extensions().all(|each| !each.critical || understood.contains(&each.oid)),
            "has an unknown critical extension",
        ),
    ];
    match leaf {
        Some(leaf) => rules.extend([
            (!x509.is_ca(), "is an authority"),
            (leaf.names_one_owner, "does not name a chip alone (VCEK) or a provider alone (VLEK)"),
        ]),
        None => rules.extend([
            (x509.is_ca(), "is no authority"),
            (
                matches!(x509.key_usage(), Ok(Some(usage)) if usage.value.key_cert_sign()),
                "may not sign certificates",
            ),
        ]),
    }
    rules.into_iter().filter_map(|(holds, fault)| (!holds).then_some(fault)).collect()
}

fn crl_urls(x509: &X509Certificate) -> Vec<String> {
    x509.iter_extensions()
        .filter_map(|extension| match extension.parsed_extension() {
            ParsedExtension::CRLDistributionPoints(points) => Some(points.iter()),
            _ => None,
        })
        .flatten()
        .filter_map(|point| match &point.distribution_point {
            Some(DistributionPointName::FullName(names)) => Some(names),
            _ => None,
        })
        .flatten()
        .filter_map(|name| match name {
            GeneralName::URI(url) => Some((*url).to_owned()),
            _ => None,
        })
        .collect()
}
