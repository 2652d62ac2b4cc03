//! Peers that break the protocol, or stall.

use std::future::pending;
use std::sync::Arc;

use sealroom_handshake::{DEADLINE, HandshakeError, UnverifiedProof, initiate, respond};
use sealroom_identity::tls;
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::time::Instant;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use crate::parties::{ALPN, Outcome, Party, Verdict, accept, fails, meet, pipe};

const NONCE: &[u8] = &[0; 32];
const PROOF: &[u8] = &[0, 2, 0x0a, 0];
const ACCEPT: &[u8] = &[0, 2, 0x12, 0];
const REFUSE: &[u8] = &[0, 3, 0x1a, 1, b'x'];
const UNKNOWN: &[u8] = &[0, 2, 0x22, 0];

#[derive(Clone, Copy)]
enum Peer {
    Initiator,
    Responder,
}

/// Faces a peer that offers `protocols`, sends `script` and then stays silent.
async fn against(peer: Peer, protocols: &[&[u8]], script: &[&[u8]]) -> Outcome<UnverifiedProof> {
    let own = Party::showing(Default::default());
    let key = Party::guest().key;
    let (near, far) = pipe();
    let protocols = protocols.iter().map(|name| name.to_vec()).collect();
    let scripted = async {
        let mut stream: TlsStream<DuplexStream> = match peer {
            Peer::Initiator => {
                let mut config = tls::bare_key_client(&key, ALPN).unwrap();
                Arc::make_mut(&mut config).alpn_protocols = protocols;
                TlsConnector::from(config).connect(tls::unnamed_server(), far).await?.into()
            }
            Peer::Responder => {
                let mut config = tls::bare_key_server(&key, ALPN).unwrap();
                Arc::make_mut(&mut config).alpn_protocols = protocols;
                TlsAcceptor::from(config).accept(far).await?.into()
            }
        };
        stream.write_all(&script.concat()).await.map(|()| stream)
    };
    match peer {
        Peer::Initiator => tokio::join!(respond(near, &own, accept), scripted).0,
        Peer::Responder => tokio::join!(initiate(near, &own, accept), scripted).0,
    }
}

#[tokio::test(start_paused = true)]
async fn the_peer_must_name_this_protocol() {
    let script = [NONCE, PROOF, ACCEPT];
    for (peer, mismatch) in
        [(Peer::Initiator, "any known protocol"), (Peer::Responder, "NoApplicationProtocol")]
    {
        assert!(against(peer, &[ALPN], &script).await.is_ok());
        fails(against(peer, &[], &script).await, "does not speak the attested handshake");
        fails(against(peer, &[b"h2"], &script).await, mismatch);
    }
}

#[tokio::test(start_paused = true)]
async fn messages_out_of_order_are_refused() {
    for (peer, script, cause) in [
        (Peer::Initiator, &[NONCE, ACCEPT][..], "expected a proof, found a verdict"),
        (Peer::Initiator, &[NONCE, UNKNOWN], "unknown handshake message"),
        (Peer::Initiator, &[NONCE, &[0, 1, 0xff]], "failed to decode"),
        (Peer::Initiator, &[NONCE, REFUSE], "the peer refused: x"),
        (Peer::Responder, &[NONCE, ACCEPT], "expected a proof, found a verdict"),
        // An unauthenticated party's refusal must not pass for that of the peer that was asked for.
        (Peer::Responder, &[NONCE, REFUSE], "expected a proof, found a verdict"),
        (Peer::Responder, &[NONCE, PROOF, PROOF], "expected a verdict, found a proof"),
        (Peer::Responder, &[NONCE, PROOF, UNKNOWN], "unknown handshake message"),
    ] {
        fails(against(peer, &[ALPN], script).await, cause);
    }
}

#[tokio::test]
async fn a_peer_cannot_send_a_long_refusal() {
    let refusal = [&[0x04, 0x03, 0x1a, 0x80, 0x08][..], &[b'x'; 1024]].concat();
    let outcome = against(Peer::Initiator, &[ALPN], &[NONCE, &refusal]).await;
    assert!(matches!(outcome, Err(HandshakeError::Refused(reason)) if reason.len() == 512));
}

/// With the clock paused, a missing deadline fails at once instead of hanging.
async fn hits_the_deadline<P>(handshake: impl Future<Output = Outcome<P>>) {
    let start = Instant::now();
    let outcome = tokio::time::timeout(2 * DEADLINE, handshake).await.unwrap();
    assert!(matches!(outcome, Err(HandshakeError::Deadline)));
    assert_eq!(start.elapsed(), DEADLINE);
}

#[tokio::test(start_paused = true)]
async fn silence_at_any_step_hits_the_deadline() {
    let own = Party::showing(Default::default());
    let (near, _silent) = pipe();
    hits_the_deadline(initiate(near, &own, accept)).await;
    let (near, _silent) = pipe();
    hits_the_deadline(respond(near, &own, accept)).await;
    for peer in [Peer::Initiator, Peer::Responder] {
        for script in [&[][..], &[NONCE], &[NONCE, &PROOF[..3]]] {
            hits_the_deadline(against(peer, &[ALPN], script)).await;
        }
    }
    hits_the_deadline(against(Peer::Responder, &[ALPN], &[NONCE, PROOF])).await;
    let stuck = async |_| pending::<Verdict<()>>().await;
    hits_the_deadline(async { meet((&own, accept), (&own, stuck)).await.1 }).await;
}
