//! TLS 1.3 settings. Nothing here resumes a session, sends early data or trusts the web's roots.

mod peer_check;

use std::sync::Arc;

use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{self, cipher_suite, kx_group};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::{
    AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage, ResolvesServerCert,
};
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use rustls::{ClientConfig, CommonState, Error, ServerConfig};
use sealroom_util::Timestamp;

use self::peer_check::PeerCheck;
use crate::{Anchor, Certified, Credentials, KeyError, PrivateKey, PublicKey};

const HTTP2: &[u8] = b"h2";

/// The server that a client asks for.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Server {
    /// The verifier of the trust domain that has this anchor (root key).
    Verifier(Anchor),
    /// The server that has this key.
    Pinned(PublicKey),
}

/// A key that TLS authenticates with. Its private half may be in another process.
pub trait TlsKey: Sync {
    /// The public half.
    fn public(&self) -> &PublicKey;

    /// Signs for rustls.
    fn signer(&self) -> Result<Arc<dyn SigningKey>, KeyError>;
}

impl TlsKey for PrivateKey {
    fn public(&self) -> &PublicKey {
        self.public()
    }

    fn signer(&self) -> Result<Arc<dyn SigningKey>, KeyError> {
        self.tls_signer()
    }
}

/// Servers are known by key or role and never by name. An address keeps SNI off the wire.
pub fn unnamed_server() -> ServerName<'static> {
    ServerName::from(std::net::IpAddr::from([0, 0, 0, 0]))
}

/// Mutual TLS for a gRPC client.
pub fn grpc_client(own: &Credentials, server: Server) -> Result<Arc<ClientConfig>, Error> {
    let resolver = SingleCertAndKey::from(certified_key(&own.key, &own.chain)?);
    client(grpc_provider(), PeerCheck::Server(server), Arc::new(resolver), HTTP2)
}

/// Mutual TLS for a gRPC server that admits the clients of `anchors`.
pub fn grpc_server(own: &Credentials, anchors: Vec<Anchor>) -> Result<Arc<ServerConfig>, Error> {
    let resolver = SingleCertAndKey::from(certified_key(&own.key, &own.chain)?);
    server(grpc_provider(), PeerCheck::Clients(anchors), Arc::new(resolver), HTTP2)
}

/// TLS for a server with only public data, which asks for no client certificate. Its client is a
/// [`grpc_client`].
pub fn open_server(own: &Credentials) -> Result<Arc<ServerConfig>, Error> {
    let config = ServerConfig::builder_with_provider(Arc::new(grpc_provider()))
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_no_client_auth();
    let resolver = SingleCertAndKey::from(certified_key(&own.key, &own.chain)?);
    Ok(Arc::new(config.with_cert_resolver(Arc::new(resolver))))
}

/// The client at the other end of a [`grpc_server`] connection, and the index of its anchor.
pub fn client_of(connection: &CommonState, anchors: &[Anchor]) -> Option<(usize, Certified)> {
    let chain = connection.peer_certificates()?;
    anchors.iter().enumerate().find_map(|(index, anchor)| {
        Some((index, anchor.check_client(chain).ok()?.at(Timestamp::now()).ok()?))
    })
}

/// TLS that proves only that each side holds a key (RFC 7250). The caller must learn whose it is.
pub fn bare_key_client(own: &dyn TlsKey, alpn: &[u8]) -> Result<Arc<ClientConfig>, Error> {
    let resolver = AlwaysResolvesClientRawPublicKeys::new(bare_key(own)?);
    client(post_quantum_provider(), PeerCheck::AnyBareKey, Arc::new(resolver), alpn)
}

/// The server side of [`bare_key_client`].
pub fn bare_key_server(own: &dyn TlsKey, alpn: &[u8]) -> Result<Arc<ServerConfig>, Error> {
    let resolver = AlwaysResolvesServerRawPublicKeys::new(bare_key(own)?);
    server(post_quantum_provider(), PeerCheck::AnyBareKey, Arc::new(resolver), alpn)
}

fn client(
    provider: CryptoProvider,
    check: PeerCheck,
    resolver: Arc<dyn rustls::client::ResolvesClientCert>,
    alpn: &[u8],
) -> Result<Arc<ClientConfig>, Error> {
    let mut config = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(check))
        .with_client_cert_resolver(resolver);
    config.alpn_protocols = vec![alpn.to_vec()];
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config))
}

fn server(
    provider: CryptoProvider,
    check: PeerCheck,
    resolver: Arc<dyn ResolvesServerCert>,
    alpn: &[u8],
) -> Result<Arc<ServerConfig>, Error> {
    let mut config = ServerConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(Arc::new(check))
        .with_cert_resolver(resolver);
    config.alpn_protocols = vec![alpn.to_vec()];
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config))
}

fn post_quantum_provider() -> CryptoProvider {
    CryptoProvider {
        cipher_suites: vec![
            cipher_suite::TLS13_AES_256_GCM_SHA384,
            cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
        ],
        kx_groups: vec![kx_group::X25519MLKEM768],
        ..aws_lc_rs::default_provider()
    }
}

/// Our own clients get the hybrid post-quantum key exchange. Stock gRPC libraries may lack it.
fn grpc_provider() -> CryptoProvider {
    let mut provider = post_quantum_provider();
    provider.kx_groups.extend([kx_group::X25519, kx_group::SECP384R1, kx_group::SECP256R1]);
    provider
}

fn bare_key(own: &dyn TlsKey) -> Result<Arc<CertifiedKey>, Error> {
    certified_key(own, &[own.public().as_der().to_vec()]).map(Arc::new)
}

fn certified_key(key: &dyn TlsKey, chain: &[Vec<u8>]) -> Result<CertifiedKey, Error> {
    let signer = key.signer().map_err(|error| Error::General(error.to_string()))?;
    Ok(CertifiedKey::new(chain.iter().cloned().map(CertificateDer::from).collect(), signer))
}
