//! What TLS requires of the other side.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{aws_lc_rs, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, PeerIncompatible, SignatureScheme};
use sealroom_util::Timestamp;

use super::Server;
use crate::anchor::key_of;
use crate::{Anchor, ChainError, PublicKey, Role, Undated};

const SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP384_SHA384;

#[derive(Debug)]
pub(super) enum PeerCheck {
    Server(Server),
    /// A client certified under one of these anchors (the root keys of trust domains).
    Clients(Vec<Anchor>),
    /// Any raw public key (RFC 7250). The caller must learn whose it is.
    AnyBareKey,
}

impl PeerCheck {
    fn check(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        let chain: Vec<_> = std::iter::once(leaf).chain(rest).collect();
        let in_date = |chain: Result<Undated, ChainError>| {
            let now = Timestamp::from_unix(now.as_secs().cast_signed()).map_err(refuse)?;
            chain.and_then(|chain| chain.at(now)).map(drop).map_err(refuse)
        };
        match self {
            Self::Server(Server::Verifier(anchor)) => in_date(anchor.check(&chain, Role::Verifier)),
            Self::Server(Server::Pinned(expected)) => match self.key(leaf)? {
                actual if actual == *expected => Ok(()),
                actual => {
                    Err(refuse(format!("expected the pinned key {expected}, found {actual}")))
                }
            },
            Self::Clients(anchors) => anchors
                .iter()
                .find_map(|anchor| in_date(anchor.check_client(&chain)).ok())
                .ok_or(rustls::CertificateError::UnknownIssuer.into()),
            Self::AnyBareKey => self.key(leaf).map(drop),
        }
    }

    fn key(&self, leaf: &CertificateDer<'_>) -> Result<PublicKey, Error> {
        match self {
            Self::AnyBareKey => PublicKey::from_der(leaf).map_err(refuse),
            Self::Server(_) | Self::Clients(_) => key_of(leaf).map_err(refuse),
        }
    }
}

fn refuse(reason: impl ToString) -> Error {
    Error::General(reason.to_string())
}

/// The methods that rustls asks of both its verifier traits.
macro_rules! proof_of_possession {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            leaf: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms;
            verify_tls13_signature_with_raw_key(
                message,
                &self.key(leaf)?.as_der().into(),
                signature,
                &algorithms,
            )
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SCHEME]
        }

        fn requires_raw_public_keys(&self) -> bool {
            matches!(self, Self::AnyBareKey)
        }
    };
}

impl ServerCertVerifier for PeerCheck {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(leaf, rest, now).map(|()| ServerCertVerified::assertion())
    }

    proof_of_possession!();
}

impl ClientCertVerifier for PeerCheck {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(leaf, rest, now).map(|()| ClientCertVerified::assertion())
    }

    proof_of_possession!();
}
