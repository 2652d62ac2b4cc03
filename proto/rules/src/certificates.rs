//! The private CAs, and servers' own certificates, that a workload trusts.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::{CertificateDer, ServerName};
use sealroom_util::serde_as_text;
use serde::{Deserialize, Serialize};
use x509_parser::x509::X509Version;

use crate::{Host, HostPattern, Rules};

/// A CA that is trusted only for some hosts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TiedCa {
    /// Those hosts.
    pub host: HostPattern,
    /// The CA's certificate.
    pub certificate: Certificate,
}

impl Rules {
    /// The certificates trusted for `host`, besides the public roots.
    pub fn trusted_for<'a>(&'a self, host: &'a Host) -> impl Iterator<Item = &'a Certificate> {
        let tied = self.tied_ca.iter().filter(|it| it.host.matches(host)).map(|it| &it.certificate);
        self.upstream_ca.iter().chain(tied).filter(|it| it.is_authority() || it.names(host))
    }
}

impl Certificate {
    /// Whether this is a CA. If not, it is a server's own certificate, and is trusted for that
    /// server only. `openssl req -x509` marks such a certificate as a CA too, but gives it subject
    /// names and no key usage for signing certificates.
    pub fn is_authority(&self) -> bool {
        let Ok((_, parsed)) = x509_parser::parse_x509_certificate(&self.0) else { return false };
        let has_names = !matches!(parsed.subject_alternative_name(), Ok(None));
        let signs = matches!(parsed.key_usage(), Ok(Some(usage)) if usage.value.key_cert_sign());
        parsed.version() == X509Version::V1 || parsed.is_ca() && (signs || !has_names)
    }

    fn names(&self, host: &Host) -> bool {
        let der = CertificateDer::from(&self.0[..]);
        match ((&der).try_into(), ServerName::try_from(host.as_str())) {
            (Ok(parsed), Ok(name)) => rustls::client::verify_server_name(&parsed, &name).is_ok(),
            _ => false,
        }
    }
}

/// A certificate in DER, written as base 64.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Certificate(pub Vec<u8>);

impl FromStr for Certificate {
    type Err = base64::DecodeError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}

impl fmt::Display for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64_STANDARD.encode(&self.0))
    }
}

serde_as_text!(Certificate);
