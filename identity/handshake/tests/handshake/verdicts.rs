//! A connection is established only if both sides accept.
//!
//! `meet` runs a handshake, and returns the outcomes of the initiator (`near`) and the responder
//! (`far`).

use std::io;

use rustls::{NamedGroup, ProtocolVersion};
use sealroom_handshake::{HandshakeError, Rejection};
use sealroom_identity::{SandboxId, tls};
use sha2::{Digest, Sha512};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::parties::{ALPN, Party, REPORT_ID, Verdict, accept, appraise, meet};

#[tokio::test]
async fn two_guests_attest_each_other_and_talk() {
    let first = Party::guest();
    let second = Party::guest();
    let (near, far) = meet((&first, appraise), (&second, appraise)).await;
    let (mut near, responder) = near.unwrap();
    let (mut far, initiator) = far.unwrap();
    for (attested, party) in [(initiator, first), (responder, second)] {
        assert_eq!(attested.key(), party.key.public());
        assert_eq!(attested.sandbox_id(), SandboxId::of_report_id(&REPORT_ID));
        let report_data = attested.accepted().report().report_data();
        assert_eq!(report_data.as_bytes()[..], Sha512::digest(attested.evidence().binding())[..]);
    }
    near.write_u8(1).await.unwrap();
    far.write_u8(2).await.unwrap();
    assert_eq!((far.read_u8().await.unwrap(), near.read_u8().await.unwrap()), (1, 2));

    let state = near.get_ref().1;
    assert_eq!(state.protocol_version(), Some(ProtocolVersion::TLSv1_3));
    assert_eq!(state.negotiated_key_exchange_group().unwrap().name(), NamedGroup::X25519MLKEM768);
}

#[test]
fn there_is_no_weaker_exchange_and_no_resumption_to_fall_back_on() {
    let key = Party::guest().key;
    let client = tls::bare_key_client(&key, ALPN).unwrap();
    let server = tls::bare_key_server(&key, ALPN).unwrap();
    for provider in [client.crypto_provider(), server.crypto_provider()] {
        let groups: Vec<_> = provider.kx_groups.iter().map(|group| group.name()).collect();
        assert_eq!(groups, [NamedGroup::X25519MLKEM768]);
    }
    assert_eq!((server.send_tls13_tickets, server.max_early_data_size), (0, 0));
}

#[tokio::test]
async fn a_refusal_ends_both_sides_and_tells_only_what_was_meant() {
    let cause = || "private cause".to_owned();
    let cut = format!("the peer refused: {}", "x".repeat(512));
    type Reject<'a> = &'a dyn Fn() -> Rejection<String>;
    let cases: [(Reject<'_>, Option<&str>); 4] = [
        (&|| cause().into(), Some("the peer refused: the proof was not accepted")),
        (&|| Rejection::telling(cause(), "no\x1b[2J"), Some(r"the peer refused: no\u{1b}[2J")),
        (&|| Rejection::telling(cause(), "x".repeat(100_000)), Some(&cut)),
        (&|| Rejection::undecided(cause()), None),
    ];
    for (rejection, heard) in cases {
        for initiator_refuses in [true, false] {
            let first = Party::guest();
            let second = Party::guest();
            let verdict =
                |refuses| -> Verdict<()> { if refuses { Err(rejection()) } else { Ok(()) } };
            let (near, far) = meet(
                (&first, async |_| verdict(initiator_refuses)),
                (&second, async |_| verdict(!initiator_refuses)),
            )
            .await;
            let (refusing, refused) = if initiator_refuses { (near, far) } else { (far, near) };
            assert!(matches!(refusing, Err(HandshakeError::Rejected(own)) if own == cause()));
            match refused.unwrap_err() {
                error @ HandshakeError::Refused(_) => assert_eq!(Some(&*error.to_string()), heard),
                HandshakeError::Connection(_) => assert_eq!(None, heard),
                error => panic!("{error}"),
            }
            let initiator_proved = !first.shown.lock().unwrap().is_empty();
            assert_eq!(initiator_proved, !initiator_refuses);
        }
    }
}

#[tokio::test]
async fn a_side_that_cannot_prove_gets_and_gives_no_connection() {
    let broken = Party::new(|_| Err(io::Error::other("no device")));
    let valid = Party::guest();
    let (near, far) = meet((&broken, accept), (&valid, accept)).await;
    let (second_near, second_far) = meet((&valid, accept), (&broken, accept)).await;
    for (own, peers) in [(near, far), (second_far, second_near)] {
        assert!(matches!(own, Err(HandshakeError::Prover(_))));
        assert!(matches!(peers, Err(HandshakeError::Connection(_))));
    }
}
