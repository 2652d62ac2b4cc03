//! The certificates that the proxy shows the workload.

use std::io;
use std::sync::Arc;

use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use sealroom_rules::Host;

use crate::SandboxCa;

/// Issues server certificates under the sandbox's CA.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    server_key: KeyPair,
}

impl Authority {
    /// Generates the key that all those certificates share.
    pub fn new(ca: &SandboxCa) -> io::Result<Self> {
        Ok(Self {
            issuer: ca.issuer()?,
            server_key: KeyPair::generate().map_err(io::Error::other)?,
        })
    }

    /// A TLS server configuration that impersonates `host`, with HTTP/2 and HTTP/1.1.
    pub fn server(&self, host: &Host) -> io::Result<Arc<ServerConfig>> {
        self.server_for(&[host.as_str()])
    }

    /// All the names of the loopback lead to one listener, which cannot tell which the client used.
    pub(crate) fn server_with_aliases(&self, host: &Host) -> io::Result<Arc<ServerConfig>> {
        if host.is_local() { self.server_for(&Host::LOCAL) } else { self.server(host) }
    }

    fn server_for(&self, names: &[&str]) -> io::Result<Arc<ServerConfig>> {
        let names = Vec::from_iter(names.iter().map(|name| (*name).to_owned()));
        let serial = sealroom_util::Sha256Digest::of(names.join(" ").as_bytes());
        let mut parameters = CertificateParams::new(names).map_err(io::Error::other)?;
        parameters.distinguished_name.push(DnType::CommonName, "Sealroom upstream");
        // Every leaf has the same key, from which rcgen would derive the same serial number.
        parameters.serial_number = Some(serial.as_bytes()[..16].to_vec().into());
        parameters.use_authority_key_identifier_extension = true;
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let leaf =
            parameters.signed_by(&self.server_key, &self.issuer).map_err(io::Error::other)?;
        let builder = ServerConfig::builder_with_provider(crate::trust::provider())
            .with_safe_default_protocol_versions();
        let key = PrivatePkcs8KeyDer::from(self.server_key.serialize_der()).into();
        let mut config = builder
            .and_then(|it| it.with_no_client_auth().with_single_cert(vec![leaf.into()], key))
            .map_err(io::Error::other)?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config))
    }
}
