//! A certificate revocation list.

use x509_parser::prelude::FromDer;
use x509_parser::revocation_list::CertificateRevocationList;

use super::{Certificate, Period, Signed, whole};

#[derive(Debug)]
pub(crate) struct Crl {
    pub(crate) signed: Signed,
    /// A critical extension may narrow the list, so that absence from it proves nothing.
    pub(crate) is_complete: bool,
    /// It rises with each issue.
    pub(crate) number: Option<u128>,
    revoked: Vec<Vec<u8>>,
}

impl Crl {
    pub(crate) fn parse(der: &[u8]) -> Result<Self, String> {
        let crl = whole(CertificateRevocationList::from_der(der))?;
        let next_update = crl.next_update().ok_or("it has no date of next update")?;
        let period = Period::new(crl.last_update(), next_update)?;
        let body = crl.tbs_cert_list.as_ref();
        Ok(Self {
            signed: Signed::new(der, body, &crl.signature_value.data, crl.issuer(), period),
            is_complete: crl.extensions().iter().all(|extension| !extension.critical),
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
