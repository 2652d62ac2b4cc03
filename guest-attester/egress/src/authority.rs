//! The sandbox's own CA, which only its workload trusts.

use std::io;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use sealroom_rules::Host;

/// Its keys never leave the attester's memory.
pub struct Authority {
    certificate: Vec<u8>,
    issuer: Issuer<'static, KeyPair>,
    server_key: KeyPair,
}

impl Authority {
    /// With new keys.
    pub fn generate() -> io::Result<Self> {
        let generate = || {
            let (key, mut terms) = (KeyPair::generate()?, CertificateParams::default());
            terms.distinguished_name.push(DnType::CommonName, "Sealroom sandbox proxy");
            (terms.is_ca, terms.key_usages) =
                (IsCa::Ca(BasicConstraints::Constrained(0)), vec![KeyUsagePurpose::KeyCertSign]);
            Ok::<_, rcgen::Error>(Self {
                certificate: terms.self_signed(&key)?.der().to_vec(),
                issuer: Issuer::new(terms, key),
                server_key: KeyPair::generate()?,
            })
        };
        generate().map_err(io::Error::other)
    }

    /// In DER.
    pub fn certificate(&self) -> &[u8] {
        &self.certificate
    }

    /// TLS that poses as `host`, with HTTP/2 and HTTP/1.1.
    pub fn server(&self, host: &Host) -> io::Result<Arc<ServerConfig>> {
        let mut terms =
            CertificateParams::new([host.as_str().to_owned()]).map_err(io::Error::other)?;
        terms.distinguished_name.push(DnType::CommonName, "Sealroom upstream");
        // Every leaf has the same key, from which rcgen would derive the same serial number.
        terms.serial_number = Some(
            sealroom_util::Sha256Digest::of(host.as_str().as_bytes()).as_bytes()[..16]
                .to_vec()
                .into(),
        );
        (terms.use_authority_key_identifier_extension, terms.extended_key_usages) =
            (true, vec![ExtendedKeyUsagePurpose::ServerAuth]);
        let leaf = terms.signed_by(&self.server_key, &self.issuer).map_err(io::Error::other)?;
        let builder = ServerConfig::builder_with_provider(crate::trust::provider())
            .with_safe_default_protocol_versions();
        let key = PrivatePkcs8KeyDer::from(self.server_key.serialize_der()).into();
        let mut config = builder
            .and_then(|it| it.with_no_client_auth().with_single_cert(vec![leaf.into()], key))
            .map_err(io::Error::other)?;
        (config.alpn_protocols, config.send_tls13_tickets) =
            (vec![b"h2".into(), b"http/1.1".into()], 0);
        Ok(Arc::new(config))
    }
}
