//! The URL of AMD's key distribution service, and the path of each certificate and CRL under it.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use sealroom_appraisal::{ChipId, Product, Signer, Subject, Tcb};
use ureq::http::Uri;

/// The base URL of AMD's key service, or of a mirror.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    base: String,
    pub(crate) is_loopback: bool,
}

/// The text is no base URL.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("expected http:// or https://, a host, and no user name, query or fragment")]
#[non_exhaustive]
pub struct AddressError;

impl Address {
    /// AMD's own service.
    pub fn amd() -> Self {
        Self { base: "https://kdsintf.amd.com".to_owned(), is_loopback: false }
    }

    pub(crate) fn url(&self, subject: Subject) -> String {
        let path = match subject {
            Subject::Vcek(product, chip, Tcb { fmc, bootloader, tee, snp, microcode, .. }) => {
                let fmc = fmc.map(|fmc| format!("fmcSPL={fmc}&")).unwrap_or_default();
                format!(
                    "vcek/v1/{product}/{}?{fmc}blSPL={bootloader}&teeSPL={tee}&snpSPL={snp}&ucodeSPL={microcode}",
                    hardware_id(product, &chip)
                )
            }
            Subject::Intermediate(product, Signer::Vlek) => format!("vlek/v1/{product}/cert_chain"),
            Subject::Intermediate(product, _) => format!("vcek/v1/{product}/cert_chain"),
            Subject::Crl(product) => format!("vcek/v1/{product}/crl"),
        };
        format!("{}/{path}", self.base)
    }
}

pub(crate) fn hardware_id(product: Product, chip: &ChipId) -> String {
    let length = if product == Product::Turin { 8 } else { ChipId::LEN };
    hex::encode(&chip.as_bytes()[..length])
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let base = text.trim().trim_end_matches('/');
        let uri: Uri = base.parse().map_err(|_| AddressError)?;
        let host = uri.host().filter(|host| !host.is_empty()).ok_or(AddressError)?;
        if !matches!(uri.scheme_str(), Some("http" | "https")) || base.contains(['@', '?', '#']) {
            return Err(AddressError);
        }
        let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
        let is_loopback = host.eq_ignore_ascii_case("localhost")
            || ip.is_ok_and(|ip| ip.to_canonical().is_loopback());
        Ok(Self { base: base.to_owned(), is_loopback })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.base)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_base_url_is_an_address() {
        for bad in
            ["", "kds.example", "ftp://a", "http://", "http://u:p@a", "http://a?b", "http://a#b"]
        {
            assert_eq!(bad.parse::<Address>(), Err(AddressError), "{bad}");
        }
        assert_eq!(" https://kdsintf.amd.com/ ".parse(), Ok(Address::amd()));
        let mirror: Address = "https://mirror.example/amd/".parse().unwrap();
        let crl = mirror.url(Subject::Crl(Product::Milan));
        assert_eq!(crl, "https://mirror.example/amd/vcek/v1/Milan/crl");
    }

    #[test]
    fn loopback_is_known_in_each_spelling() {
        let is_loopback = |text: &str| text.parse::<Address>().unwrap().is_loopback;
        assert!(
            ["http://127.0.0.1:1", "http://[::1]:1", "http://LocalHost"].map(is_loopback)
                == [true; 3]
        );
        assert!(!is_loopback("http://127.0.0.1.example"));
    }
}
