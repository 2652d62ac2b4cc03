//! A proof counts only for the key and the connection that it was made for.
//!
//! `meet` runs a handshake, and returns the outcomes of the initiator (`near`) and the responder
//! (`far`).

use std::time::Duration;

use prost::Message;
use sealroom_handshake::{Proof, ProofError, Prover, initiate, respond};
use sealroom_identity::{ChainError, Credentials, Role, Terms, TrustBundle, tls};
use sealroom_util::{EvidenceKind, Timestamp};
use tokio::io::copy_bidirectional;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::parties::{ALPN, CLAIMS, Party, accept, appraise, fails, meet, pipe};

const UNBOUND: &str = "refused by policy; report_data failed";

#[tokio::test]
async fn replayed_evidence_is_refused_even_with_the_same_keys() {
    let first = Party::guest();
    let second = Party::guest();
    let (near, far) = meet((&first, appraise), (&second, appraise)).await;
    assert!(near.is_ok() && far.is_ok());
    let replaying = |party: &Party| {
        let mut replay = Party::showing(party.shown.lock().unwrap()[0].clone());
        replay.key = party.key.clone();
        replay
    };
    fails(meet((&first, appraise), (&replaying(&second), appraise)).await.0, UNBOUND);
    fails(meet((&replaying(&first), appraise), (&second, appraise)).await.1, UNBOUND);
}

#[tokio::test]
async fn a_renewal_takes_only_the_proof_of_its_own_round() {
    let guest = Party::guest();
    let (near, far) = meet((&Party::guest(), accept), (&guest, accept)).await;
    let ours = near.unwrap().1.binding();
    let theirs = far.unwrap().1.binding();
    let asking = ours.renew().unwrap();
    let answering = theirs.renew().unwrap();
    let our_nonce = *asking.nonce();
    let their_nonce = *answering.nonce();
    let proof = guest.prove(answering.challenges(our_nonce).0).await.unwrap().to_bytes();
    // The peer repeats its nonce and its proof.
    for (round, is_accepted) in [(asking, true), (ours.renew().unwrap(), false)] {
        let presented = round.challenges(their_nonce).1.receive(&proof).unwrap();
        assert_eq!(appraise(presented).await.is_ok(), is_accepted);
    }
}

#[tokio::test]
async fn each_part_of_a_proof_arrives_as_it_was_sent() {
    let proof = Proof::new(vec![b"chain".into()], None).with_credential(b"credential".into());
    let plain = Party::showing(proof.renewing_after(9));
    let (near, far) = meet((&Party::guest(), accept), (&plain, accept)).await;
    let plain = near.unwrap().1;
    let guest = far.unwrap().1;
    assert_eq!(plain.certificates(), [b"chain"]);
    assert_eq!((plain.credential(), plain.renew_after_seconds()), (&b"credential"[..], 9));
    let evidence = guest.evidence().unwrap();
    assert_eq!([guest.claims(), evidence.unchecked_claims()], [CLAIMS; 2]);
    let attested = appraise(guest).await.unwrap();
    assert_eq!((attested.claims(), attested.endorsements().to_der().len()), (CLAIMS, 2));
    assert_eq!(evidence.unchecked_endorsements().to_der(), attested.endorsements().to_der());
}

/// The relay ends TLS on both sides and passes on every byte, nonces included. When it holds both
/// keys, only the exporter tells its two connections apart.
#[tokio::test]
async fn relayed_evidence_is_refused_even_if_the_relay_holds_the_keys() {
    let first = Party::guest();
    let second = Party::guest();
    let own = Party::guest().key;
    for (as_initiator, as_responder) in
        [(&own, &own), (&own, &second.key), (&first.key, &second.key)]
    {
        let (near, front) = pipe();
        let (back, far) = pipe();
        let relay = async {
            let acceptor = TlsAcceptor::from(tls::bare_key_server(as_responder, ALPN).unwrap());
            let connector = TlsConnector::from(tls::bare_key_client(as_initiator, ALPN).unwrap());
            let mut front = acceptor.accept(front).await.unwrap();
            let mut back = connector.connect(tls::unnamed_server(), back).await.unwrap();
            drop(copy_bidirectional(&mut front, &mut back).await);
        };
        // Neither side looks, so that both proofs cross the relay and can be appraised afterwards.
        let ends = async {
            let (near, far) =
                tokio::join!(initiate(near, &first, accept), respond(far, &second, accept));
            [near.unwrap().1, far.unwrap().1]
        };
        for presented in tokio::join!(ends, relay).0 {
            let rejection = format!("{:?}", appraise(presented).await.map(drop).unwrap_err());
            assert!(rejection.contains(UNBOUND), "{rejection}");
        }
    }
}

#[tokio::test]
async fn faulty_evidence_is_refused_for_its_fault() {
    // Merging replaces a protobuf field, or adds to a repeated one.
    let with_field = |tag: u8, value: &'static [u8]| {
        let field = [&[tag << 3 | 2, value.len().try_into().unwrap()], value].concat();
        Party::editing(move |evidence| evidence.merge(&field[..]).unwrap())
    };
    let shown_by =
        async |party| meet((&Party::guest(), accept), (&party, accept)).await.0.unwrap().1;
    assert!(appraise(shown_by(with_field(1, b"amd-sev-snp")).await).await.is_ok());

    let fault = async |party| shown_by(party).await.evidence().unwrap_err();
    assert!(matches!(fault(Party::showing(Proof::default())).await, ProofError::NoEvidence));
    assert!(matches!(fault(with_field(1, b"tdx")).await, ProofError::Kind(kind) if kind == "tdx"));
    assert!(
        matches!(fault(with_field(1, &[b'x'; 100])).await, ProofError::Kind(kind) if kind.len() == 64)
    );
    assert!(matches!(fault(with_field(2, b"short")).await, ProofError::Report(_)));
    assert!(matches!(fault(with_field(3, b"no DER")).await, ProofError::Endorsement(_)));
    let crowded =
        Party::editing(|evidence| evidence.merge(&[3 << 3 | 2, 0].repeat(23)[..]).unwrap());
    assert!(matches!(fault(crowded).await, ProofError::TooManyEndorsements(25)));

    let other_claims = with_field(4, b"other claims");
    fails(meet((&Party::guest(), appraise), (&other_claims, accept)).await.0, UNBOUND);
}

#[tokio::test]
async fn a_certificate_counts_only_for_its_holder_and_its_role() {
    let now = Timestamp::now();
    let lifetime = Duration::from_secs(3600);
    let root =
        Credentials::new_anchor("example.org".parse().unwrap(), EvidenceKind::Amd, now, lifetime)
            .unwrap();
    let bundle = TrustBundle::from_certificates(root.chain().clone()).unwrap();
    let holder = root.issue(Terms { role: Role::Verifier, name: "", now, lifetime }).unwrap();
    let borrower = Party::showing(Proof::new(holder.chain().clone(), None));

    let (near, far) = meet((&borrower, accept), (&holder, accept)).await;
    let own = near.unwrap().1;
    let borrowed = far.unwrap().1;
    let anchor = bundle.anchor();
    assert_eq!(own.certified(anchor, Role::Verifier).unwrap().key(), holder.key().public());
    assert!(matches!(borrowed.certified(anchor, Role::Verifier), Err(ProofError::OtherKey)));
    assert!(matches!(
        own.certified(anchor, Role::ClientCa),
        Err(ProofError::Chain(ChainError::Role { .. }))
    ));
}
