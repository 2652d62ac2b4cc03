//! A certificate revocation list.

use x509_parser::prelude::FromDer;
use x509_parser::revocation_list::CertificateRevocationList;

use super::{Certificate, Period, Signed, whole, wrapping};

#[derive(Debug)]
pub(crate) struct Crl {
    pub(crate) signed: Signed,
    /// Why the list may be incomplete. What it does list is still revoked.
    pub(crate) fault: Option<&'static str>,
    /// The CRL number, which rises with each new list.
    pub(crate) number: Option<u128>,
    revoked: Vec<Vec<u8>>,
}

impl Crl {
    pub(crate) fn parse(der: &[u8]) -> Result<Self, String> {
        let crl = whole(CertificateRevocationList::from_der(der))?;
        let next_update = crl.next_update().ok_or("it has no date of next update")?;
        let period = Period::new(crl.last_update(), next_update)?;
        let body = crl.tbs_cert_list.as_ref();
        let signed = Signed::new(der, body, &crl.signature_value.data, crl.issuer(), period);
        let fault = if crl.extensions().iter().any(|extension| extension.critical) {
            Some("has a critical extension, which may narrow the list")
        } else {
            (!wrapping::is_plain(&signed)).then_some(wrapping::FAULT)
        };
        Ok(Self {
            signed,
            fault,
            number: crl.crl_number().map(|number| number.try_into().unwrap_or(u128::MAX)),
            revoked: crl
                .iter_revoked_certificates()
                .map(|entry| entry.serial().to_bytes_be())
                .collect(),
        })
    }

    pub(crate) fn lists(&self, certificate: &Certificate) -> bool {
        self.revoked.contains(&certificate.serial)
    }
}
