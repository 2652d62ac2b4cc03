//! Issuing one sandbox's SVIDs and credentials, against the bare signatures in it.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

mod support;

use std::fs::read;
use std::time::Duration;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair, Ed25519KeyPair};
use sealroom_appraisal::{Appraiser, Endorsements, Policy, Report, Roots};
use sealroom_credentials::{Grant, Holder, Issuer, IssuerKeys};
use sealroom_identity::{Anchor, Credentials, PrivateKey};
use sealroom_util::{EvidenceKind, Sha256Digest};
use support::{Bench, Turin, at_most};

const DAY: Duration = Duration::from_secs(86_400);

fn main() {
    let turin = Turin::load();
    let mut endorsements = Endorsements::default();
    endorsements.add_der(&read(&turin.vcek).unwrap()).unwrap();
    let report = Report::parse(&read(&turin.report).unwrap()).unwrap();
    let policy = Policy::from_toml(turin.policy().as_bytes()).unwrap();
    let now = turin.fact("verify_at").parse().unwrap();
    let verdict = Appraiser::new(Roots::amd()).appraise(&report, &endorsements, &policy, now);

    let domain = || "example.org".parse().unwrap();
    let root = Credentials::new_anchor(domain(), EvidenceKind::Amd, now, DAY).unwrap();
    let anchor =
        &Anchor { domain: domain(), non_confidential: false, key: root.key().public().clone() };
    let keys = IssuerKeys::generate(anchor, &root, now, now, DAY).unwrap();
    let keys = &IssuerKeys::open(&keys, anchor).unwrap();
    let issuer = Issuer { anchor, host: &"verifier.example.org".parse().unwrap(), keys, now };
    let [attester, svid] = [(); 2].map(|()| PrivateKey::generate().unwrap());
    let grant = Grant {
        accepted: &verdict.into_accepted().unwrap(),
        workload: &"job".parse().unwrap(),
        policy_hash: Sha256Digest::of(b"policy"),
        attester_key: attester.public(),
        did_key: Holder::generate().unwrap().key(),
        attested_at: now,
        until: now.plus(Duration::from_secs(900)),
        audit_record: 1,
    };

    let mut bench = Bench::new();
    let audiences = ["db".to_owned()];
    let ours = bench.time("both SVIDs and three forms of credential", || {
        (
            issuer.issue(&grant, svid.public(), 0).unwrap(),
            issuer.jwt_svid(&grant, &audiences).unwrap(),
        )
    });
    let p384 = EcdsaKeyPair::generate(&ECDSA_P384_SHA384_FIXED_SIGNING).unwrap();
    let ed25519 = Ed25519KeyPair::generate().unwrap();
    let bare = bench.time("four P-384 signatures and one Ed25519", || {
        (
            [(); 4].map(|()| p384.sign(&SystemRandom::new(), &[0; 64]).unwrap()),
            ed25519.sign(&[0; 64]),
        )
    });
    at_most("issuing / bare signatures", ours / bare, 2.0);
}
