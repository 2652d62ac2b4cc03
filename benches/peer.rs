//! Attested connections between sandboxes, against plain rustls mutual TLS with the same key exchange and keys.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../identity/peer/tests/peer/scene.rs"]
mod scene;
mod support;

use std::sync::Arc;
use std::time::Instant;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider, kx_group};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use scene::Domain;
use sealroom_peer::{Endpoint, Stream, Target};
use support::{at_least, at_most, median};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

const HANDSHAKES: usize = 300;
const TRANSFERS: usize = 41;
const TRANSFER_BYTES: usize = 64 << 20;
const IDLE_PAIRS: usize = 400;

struct Plain(TlsConnector, TlsAcceptor);

impl Plain {
    /// Each side shows one certificate, straight under the root.
    fn new() -> Self {
        let key = || KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
        let mut root = CertificateParams::default();
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let root = CertifiedIssuer::self_signed(root, key()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(root.der().clone()).unwrap();
        let [(client_chain, client_key), (server_chain, server_key)] = [key(), key()].map(|key| {
            let leaf =
                CertificateParams::new(["peer.test".to_owned()]).unwrap().signed_by(&key, &root);
            (vec![leaf.unwrap().der().clone()], key.into())
        });
        let provider = Arc::new(CryptoProvider {
            cipher_suites: vec![cipher_suite::TLS13_AES_256_GCM_SHA384],
            kx_groups: vec![kx_group::X25519MLKEM768],
            ..default_provider()
        });
        let clients =
            WebPkiClientVerifier::builder_with_provider(roots.clone().into(), provider.clone());
        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions();
        let server = server.unwrap().with_client_cert_verifier(clients.build().unwrap());
        let mut server = server.with_single_cert(server_chain, server_key).unwrap();
        server.send_tls13_tickets = 0;
        let client =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let client = client
            .unwrap()
            .with_root_certificates(roots)
            .with_client_auth_cert(client_chain, client_key);
        Self(Arc::new(client.unwrap()).into(), Arc::new(server).into())
    }

    async fn pair(
        &self,
        (near, far): (TcpStream, TcpStream),
    ) -> (client::TlsStream<TcpStream>, server::TlsStream<TcpStream>) {
        tokio::try_join!(self.0.connect("peer.test".try_into().unwrap(), near), self.1.accept(far))
            .unwrap()
    }
}

async fn attested(
    [client, server]: &[Endpoint; 2],
    (near, far): (TcpStream, TcpStream),
) -> (Stream<TcpStream>, Stream<TcpStream>) {
    tokio::try_join!(client.connect(near, Target::AnyAllowed), server.accept(far)).unwrap()
}

async fn sockets(listener: &TcpListener) -> (TcpStream, TcpStream) {
    let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let far = listener.accept().await.unwrap().0;
    near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
    (near, far)
}

async fn seconds<T>(work: impl Future<Output = T>) -> f64 {
    let start = Instant::now();
    let _kept = work.await;
    start.elapsed().as_secs_f64()
}

async fn transfer(
    from: &mut (impl AsyncWrite + Unpin),
    to: &mut (impl AsyncRead + Unpin),
    bytes: usize,
) {
    let piece = vec![7; 64 << 10];
    let mut buffer = vec![0; 64 << 10];
    let pieces = bytes / piece.len();
    let write = async {
        for _ in 0..pieces {
            from.write_all(&piece).await?;
        }
        from.flush().await
    };
    let read = async {
        for _ in 0..pieces {
            to.read_exact(&mut buffer).await?;
        }
        Ok(())
    };
    tokio::try_join!(write, read).unwrap();
}

fn resident_kib() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

/// The two implementations alternate, so that a busy moment slows both alike.
#[tokio::main(flavor = "current_thread")]
async fn main() {
    let domain = Domain::new(true);
    let plain = Plain::new();
    let listener = &TcpListener::bind("127.0.0.1:0").await.unwrap();
    let vms = [1, 2].map(|number| domain.vm("job", number));
    let endpoints =
        |policy: &sealroom_peer::Policy| vms.each_ref().map(|vm| vm.endpoint(policy.clone()));
    let signing = || vms.iter().map(|vm| vm.chip.lock().unwrap().busy.as_secs_f64()).sum::<f64>();

    let both = endpoints(&domain.both("job"));
    let mut idle = Vec::new();
    let before = resident_kib();
    for _ in 0..IDLE_PAIRS {
        let (mut near, mut far) = attested(&both, sockets(listener).await).await;
        transfer(&mut near, &mut far, 1 << 20).await;
        transfer(&mut far, &mut near, 1 << 20).await;
        idle.push((near, far));
    }
    at_most(
        "KiB of one end of an idle connection",
        (resident_kib() - before) / (2 * IDLE_PAIRS) as f64,
        64.0,
    );
    let mut ours = idle.swap_remove(0);
    let mut theirs = plain.pair(sockets(listener).await).await;
    drop(idle);

    for (name, policy) in ["evidence", "credential", "both"].into_iter().zip(domain.policies("job"))
    {
        let endpoints = endpoints(&policy);
        let mut ours = Vec::new();
        let mut theirs = Vec::new();
        for _ in 0..HANDSHAKES {
            theirs.push(seconds(plain.pair(sockets(listener).await)).await);
            let before = signing();
            ours.push(
                seconds(attested(&endpoints, sockets(listener).await)).await - (signing() - before),
            );
        }
        let ours = median(ours);
        let theirs = median(theirs);
        println!("handshake by {name}: {:.2} ms, plain rustls {:.2} ms", ours * 1e3, theirs * 1e3);
        at_most(&format!("handshake by {name} / plain rustls"), ours / theirs, 2.0);
    }

    let mut our_times = Vec::new();
    let mut their_times = Vec::new();
    for _ in 0..TRANSFERS {
        our_times.push(seconds(transfer(&mut ours.0, &mut ours.1, TRANSFER_BYTES)).await);
        their_times.push(seconds(transfer(&mut theirs.0, &mut theirs.1, TRANSFER_BYTES)).await);
    }
    let [ours, theirs] =
        [our_times, their_times].map(|times| TRANSFER_BYTES as f64 / median(times) / 1e6);
    println!("bulk transfer: {ours:.0} MB/s, plain rustls {theirs:.0} MB/s");
    at_least("throughput / plain rustls", ours / theirs, 0.95);
}
