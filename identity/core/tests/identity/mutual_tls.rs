//! Mutual TLS with pinned keys, and with certificates under an anchor (a trust domain's root key).

use std::sync::Arc;

use rustls::crypto::aws_lc_rs::sign::any_ecdsa_type;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    ClientConfig, ClientConnection, Connection, Error, NamedGroup, RootCertStore, ServerConfig,
    ServerConnection,
};
use sealroom_identity::tls::{self, Server};
use sealroom_identity::{Credentials, Role, Terms};

use crate::domain::{DAY, Domain, NOW, saved, terms};

/// Runs a handshake in memory, and returns the server's end or the first refusal.
fn connect(client: Arc<ClientConfig>, server: Arc<ServerConfig>) -> Result<Connection, Error> {
    let mut client = Connection::from(ClientConnection::new(client, tls::unnamed_server())?);
    let mut server = Connection::from(ServerConnection::new(server)?);
    while client.wants_write() {
        deliver(&mut client, &mut server)?;
        deliver(&mut server, &mut client)?;
    }
    assert!(!client.is_handshaking() && !server.is_handshaking());
    Ok(server)
}

fn deliver(from: &mut Connection, to: &mut Connection) -> Result<(), Error> {
    let mut bytes = Vec::new();
    while from.wants_write() {
        from.write_tls(&mut bytes).unwrap();
    }
    let mut unread = &bytes[..];
    while !unread.is_empty() {
        to.read_tls(&mut unread).unwrap();
        to.process_new_packets()?;
    }
    Ok(())
}

#[track_caller]
fn refused(outcome: Result<Connection, Error>, cause: &str) {
    let error = format!("{:?}", outcome.unwrap_err());
    assert!(error.contains(cause), "expected {cause}, found {error}");
}

fn expired(domain: &Domain, role: Role) -> Credentials {
    domain.issue_on(Terms { now: NOW.minus(2 * DAY), ..terms(role) })
}

#[test]
fn a_client_accepts_only_the_server_that_it_asked_for() {
    let domain = Domain::new(false);
    let client = domain.issue(Role::Client);
    let attempt = |wanted: &Server, server: &Credentials| {
        connect(
            tls::grpc_client(&client, wanted.clone()).unwrap(),
            tls::grpc_server(server, vec![domain.anchor.clone()]).unwrap(),
        )
    };
    let host = Credentials::new_pinned("host").unwrap();
    let pinned = Server::Pinned(host.key().public().clone());
    let verifier = Server::Verifier(domain.anchor.clone());
    attempt(&pinned, &host).unwrap();
    attempt(&verifier, &domain.issue(Role::Verifier)).unwrap();
    for (wanted, server, cause) in [
        (&pinned, Credentials::new_pinned("host").unwrap(), "expected the pinned key"),
        (&verifier, Domain::new(false).issue(Role::Verifier), "not signed under"),
        (&verifier, domain.issue(Role::ClientCa), "found client-ca"),
        (&verifier, domain.issue(Role::Attester), "expected 1 certificates"),
        (&verifier, expired(&domain, Role::Verifier), "is valid from"),
    ] {
        refused(attempt(wanted, &server), cause);
    }
}

#[test]
fn a_server_admits_only_current_clients_of_its_anchors() {
    let domains = [Domain::new(false), Domain::new(true)];
    let anchors = domains.each_ref().map(|domain| domain.anchor.clone());
    let host = Credentials::new_pinned("host").unwrap();
    let attempt = |client: &Credentials| {
        connect(
            tls::grpc_client(client, Server::Pinned(host.key().public().clone())).unwrap(),
            tls::grpc_server(&host, anchors.to_vec()).unwrap(),
        )
    };
    for (index, domain) in domains.iter().enumerate() {
        let client = domain.issue(Role::Client);
        let connection = attempt(&client).unwrap();
        let (found, certified) = tls::client_of(&connection, &anchors).unwrap();
        assert_eq!((found, certified.key()), (index, client.key().public()));
        assert!(tls::client_of(&connection, &[anchors[1 - index].clone()]).is_none());
        let group = connection.negotiated_key_exchange_group().unwrap();
        assert_eq!(group.name(), NamedGroup::X25519MLKEM768);
    }
    for outsider in [
        Domain::new(false).issue(Role::Client),
        domains[0].issue(Role::Verifier),
        domains[0].issue(Role::Attester),
        expired(&domains[0], Role::Client),
    ] {
        refused(attempt(&outsider), "UnknownIssuer");
    }
}

#[test]
fn each_side_must_hold_the_key_of_a_certificate() {
    let domain = Domain::new(false);
    let client = domain.issue(Role::Client);
    let verifier = domain.issue(Role::Verifier);
    let showing = |chain: &Credentials, key: &Credentials| {
        let key = PrivatePkcs8KeyDer::from(saved(key).remove(0).into_contents());
        let chain = chain.chain().iter().cloned().map(Into::into).collect();
        Arc::new(SingleCertAndKey::from(CertifiedKey::new(
            chain,
            any_ecdsa_type(&key.into()).unwrap(),
        )))
    };
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let anonymous = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth();
    let attempt = |client_shows, server_shows| {
        let mut client =
            tls::grpc_client(&client, Server::Verifier(domain.anchor.clone())).unwrap();
        let mut server = tls::grpc_server(&verifier, vec![domain.anchor.clone()]).unwrap();
        Arc::make_mut(&mut client).client_auth_cert_resolver = client_shows;
        Arc::make_mut(&mut server).cert_resolver = server_shows;
        connect(client, server)
    };
    let own_client = showing(&client, &client);
    let own_server = showing(&verifier, &verifier);
    attempt(own_client.clone(), own_server.clone()).unwrap();
    refused(attempt(showing(&client, &verifier), own_server.clone()), "BadSignature");
    refused(attempt(own_client, showing(&verifier, &client)), "BadSignature");
    refused(attempt(anonymous.client_auth_cert_resolver, own_server), "NoCertificatesPresented");
}
