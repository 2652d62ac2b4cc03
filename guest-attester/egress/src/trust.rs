//! Which upstreams' certificates are trusted.

use std::io;
use std::sync::{Arc, Mutex};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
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

const MAX_CACHED: usize = 4;

/// The TLS certificate verifiers for the latest sets of private CAs, since reading the public roots is slow.
#[derive(Default)]
pub(crate) struct Cache(Mutex<Vec<Arc<Verifier>>>);

#[derive(Debug)]
struct Verifier {
    private: Vec<Certificate>,
    /// `None` if there is no root at all.
    web: Option<Arc<WebPkiServerVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Cache {
    fn verifier(&self, public: &[u8], private: Vec<Certificate>) -> Arc<Verifier> {
        let mut cached = lock(&self.0);
        if let Some(verifier) = cached.iter().find(|it| it.private == private) {
            return Arc::clone(verifier);
        }
        let authorities =
            private.iter().filter(|it| it.is_authority()).map(|it| it.0.clone().into());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            CertificateDer::pem_slice_iter(public).flatten().chain(authorities),
        );
        let web =
            WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider()).build().ok();
        let algorithms = provider().signature_verification_algorithms;
        let verifier = Arc::new(Verifier { private, web, algorithms });
        cached.insert(0, Arc::clone(&verifier));
        cached.truncate(MAX_CACHED);
        verifier
    }

    pub(crate) fn connector(
        &self,
        public: &[u8],
        private: Vec<Certificate>,
        offer_http2: bool,
    ) -> io::Result<TlsConnector> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?;
        let mut config = builder
            .dangerous()
            .with_custom_certificate_verifier(self.verifier(public, private))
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
            let no_root =
                "the image has no CA certificates, and the workload no --upstream-ca for this host";
            let web = self.web.as_ref().ok_or_else(|| Error::General(no_root.to_owned()))?;
            return web.verify_server_cert(leaf, intermediates, name, ocsp, now);
        }
        // The owner listed this very certificate. Web PKI validation would refuse a self-signed one that is
        // marked as a CA.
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
        rustls::crypto::verify_tls12_signature(message, leaf, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls13_signature(message, leaf, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_ca_can_sign_another_certificate() {
        let marked = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        let is_accepted = |(is_ca, key_usages)| {
            let mut parameters = rcgen::CertificateParams::new(["own.test".to_owned()]).unwrap();
            parameters.is_ca = is_ca;
            parameters.key_usages = key_usages;
            let listed = rcgen::CertifiedIssuer::self_signed(
                parameters,
                rcgen::KeyPair::generate().unwrap(),
            )
            .unwrap();
            let other = rcgen::CertificateParams::new(["bank.test".to_owned()]).unwrap();
            let other = other.signed_by(&rcgen::KeyPair::generate().unwrap(), &listed).unwrap();
            let verifier = Cache::default().verifier(b"", vec![Certificate(listed.der().to_vec())]);
            let name = "bank.test".try_into().unwrap();
            verifier.verify_server_cert(other.der(), &[], &name, &[], UnixTime::now()).is_ok()
        };
        let kinds = [
            (rcgen::IsCa::ExplicitNoCa, Vec::new()),
            (rcgen::IsCa::NoCa, Vec::new()),
            (marked, Vec::new()),
            (marked, vec![rcgen::KeyUsagePurpose::KeyCertSign]),
        ];
        assert_eq!(kinds.map(is_accepted), [false, false, false, true]);
    }

    #[test]
    fn a_listed_certificate_holds_only_for_its_name_and_its_time() {
        let mut parameters = rcgen::CertificateParams::new(["own.test".to_owned()]).unwrap();
        parameters.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        parameters.not_after = rcgen::date_time_ymd(2030, 1, 1);
        let leaf = parameters.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap();
        let cache = Cache::default();
        let verifier = cache.verifier(b"", vec![Certificate(leaf.der().to_vec())]);
        let holds = |(name, seconds): (&'static str, u64)| {
            let now = UnixTime::since_unix_epoch(std::time::Duration::from_secs(seconds));
            verifier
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
