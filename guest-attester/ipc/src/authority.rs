//! The sandbox's own CA, which only its workload trusts.

use std::io;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use sealroom_proto::SecretValue;
use serde::{Deserialize, Serialize};

use crate::{Bytes, Secret};

/// The attester generates this CA, and the proxy issues certificates under it.
#[derive(Clone, Serialize, Deserialize)]
pub struct SandboxCa {
    certificate: Bytes,
    key: Secret,
}

fn parameters() -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, "Sealroom sandbox proxy");
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    parameters
}

impl SandboxCa {
    /// Generates a CA with a new key.
    pub fn generate() -> io::Result<Self> {
        let key = KeyPair::generate().map_err(io::Error::other)?;
        let certificate = parameters().self_signed(&key).map_err(io::Error::other)?;
        Ok(Self {
            certificate: Bytes(certificate.der().to_vec()),
            key: Secret(SecretValue::new(key.serialize_der())),
        })
    }

    /// The CA's certificate, in DER.
    pub fn certificate(&self) -> &[u8] {
        &self.certificate.0
    }

    /// The signer of certificates under this CA.
    pub fn issuer(&self) -> io::Result<Issuer<'static, KeyPair>> {
        let key = KeyPair::try_from(self.key.0.expose()).map_err(io::Error::other)?;
        Ok(Issuer::new(parameters(), key))
    }
}
