//! The attested TLS handshake's messages, and all that a receiver does with an unauthenticated
//! peer's proof (its certificates or attestation evidence).

use std::sync::LazyLock;

use futures_executor::block_on;
use sealroom_credentials::{HandshakeClaims, Holder};
use sealroom_handshake::wire::{self, Step};
use sealroom_handshake::{Binding, Evidence, Proof, Rejection, UnverifiedProof, initiate, respond};
use sealroom_identity::{Credentials, Role, TrustBundle};
use sealroom_util::Timestamp;

use crate::evidence::{CHIP, any_guest};
use crate::{Target, fixture_path, fixtures_trust};

/// One real connection, on which each input then arrives as a renewal of the peer's proof.
static BINDING: LazyLock<Binding> = LazyLock::new(connect);
static TRUST: LazyLock<TrustBundle> = LazyLock::new(fixtures_trust);

#[tokio::main(flavor = "current_thread")]
async fn connect() -> Binding {
    let own = Credentials::new_pinned("fuzz").unwrap();
    let (near, far) = tokio::io::duplex(1 << 16);
    let accept = async |peer: UnverifiedProof| Ok::<_, Rejection<()>>(peer.binding());
    tokio::try_join!(initiate(near, &own, accept), respond(far, &own, accept)).unwrap().0.1
}

fn check_proof(proof: &Proof) {
    let (_, awaited) = BINDING.renew().unwrap().challenges([0; 32]);
    let presented = awaited.receive(&proof.to_bytes()).unwrap();
    assert!(presented.certified(TRUST.anchor(), Role::Verifier).is_err());
    assert!(presented.certified_client(TRUST.anchor()).is_err());
    drop(HandshakeClaims::parse(presented.claims()));
    if let Ok(evidence) = presented.evidence() {
        assert!(evidence.appraise(&CHIP.appraiser, any_guest(), Timestamp::now()).is_err());
    }
}

pub(crate) const HANDSHAKE: Target = Target {
    name: "handshake",
    // The length is put in front, or few mutations would get past it.
    run: |input| {
        drop(block_on(wire::receive(&mut &*input)));
        let Ok(length) = u16::try_from(input.len()) else { return false };
        let step = block_on(wire::receive(&mut &[&length.to_be_bytes(), input].concat()[..]));
        if let Ok(Step::Proof(proof)) = &step {
            check_proof(proof);
        }
        step.is_ok()
    },
    seeds: || {
        let chain = Credentials::load(&fixture_path("state/owner.pem")).unwrap().chain().clone();
        let evidence = Evidence::sev_snp(
            CHIP.report.as_bytes().to_vec(),
            vec![CHIP.fake.intermediate_der().to_vec(), CHIP.fake.leaf_der().to_vec()],
            HandshakeClaims::new(Holder::generate().unwrap().key()).to_bytes(),
        );
        let proofs =
            [Proof::new(chain, None), Proof::new(Vec::new(), Some(evidence)).renewing_after(9)];
        let encode = |step| {
            let mut bytes = Vec::new();
            block_on(wire::send(&mut bytes, step)).unwrap();
            bytes.split_off(2)
        };
        proofs
            .map(Step::Proof)
            .into_iter()
            .chain([Step::Accept(()), Step::refuse("no")])
            .map(encode)
            .collect()
    },
};
