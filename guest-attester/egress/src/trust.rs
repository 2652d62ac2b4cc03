//! Which upstreams' certificates are believed.

use std::io;
use std::sync::{Arc, Mutex};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use sealroom_rules::Certificate;
use tokio_rustls::TlsConnector;
use x509_parser::time::ASN1Time;

use crate::lock;

pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// The verifier for the latest private CAs, since reading the public roots is slow.
#[derive(Default)]
pub(crate) struct Cache(Mutex<Option<Arc<Verifier>>>);

#[derive(Debug)]
struct Verifier {
    private: Vec<Certificate>,
    web: Arc<WebPkiServerVerifier>,
}

impl Cache {
    pub(crate) fn connector(
        &self,
        public: &[u8],
        private: &[Certificate],
        offer_http2: bool,
    ) -> io::Result<TlsConnector> {
        let mut cached = lock(&self.0);
        let verifier = match cached.take().filter(|it| it.private == private) {
            Some(verifier) => verifier,
            None => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(
                    CertificateDer::pem_slice_iter(public)
                        .flatten()
                        .chain(private.iter().map(|it| it.0.clone().into())),
                );
                let web = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider())
                    .build();
                let web = web.map_err(|_| {
                    io::Error::other(
                        "the image has no CA certificates, and the workload no --upstream-ca",
                    )
                })?;
                Arc::new(Verifier { private: private.to_vec(), web })
            }
        };
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?;
        let mut config = builder
            .dangerous()
            .with_custom_certificate_verifier(cached.insert(verifier).clone())
            .with_no_client_auth();
        config.alpn_protocols =
            offer_http2.then(|| b"h2".into()).into_iter().chain([b"http/1.1".into()]).collect();
        config.resumption = Resumption::disabled();
        Ok(Arc::new(config).into())
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.private.iter().any(|listed| listed.0 == leaf.as_ref()) {
            return self.web.verify_server_cert(leaf, intermediates, name, ocsp, now);
        }
        // The owner listed this very certificate. The web's rules refuse a self-signed one that is marked as a CA.
        let (_, parsed) =
            x509_parser::parse_x509_certificate(leaf).map_err(|_| CertificateError::BadEncoding)?;
        if !ASN1Time::from_timestamp(now.as_secs().cast_signed())
            .is_ok_and(|now| parsed.validity().is_valid_at(now))
        {
            return Err(CertificateError::Expired.into());
        }
        verify_server_name(&leaf.try_into()?, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.web.verify_tls12_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.web.verify_tls13_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.web.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listed_certificate_holds_only_for_its_name_and_its_time() {
        let mut terms = rcgen::CertificateParams::new(["own.test".to_owned()]).unwrap();
        (terms.is_ca, terms.not_after) = (
            rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained),
            rcgen::date_time_ymd(2030, 1, 1),
        );
        let (leaf, cache) =
            (terms.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap(), Cache::default());
        cache.connector(b"", &[Certificate(leaf.der().to_vec())], false).unwrap();
        let holds = |(name, seconds): (&'static str, u64)| {
            let now = UnixTime::since_unix_epoch(std::time::Duration::from_secs(seconds));
            lock(&cache.0)
                .as_ref()
                .unwrap()
                .verify_server_cert(leaf.der(), &[], &name.try_into().unwrap(), &[], now)
                .is_ok()
        };
        assert_eq!(
            [
                ("own.test", 1_800_000_000),
                ("other.test", 1_800_000_000),
                ("own.test", 1_900_000_000)
            ]
            .map(holds),
            [true, false, false]
        );
    }
}
