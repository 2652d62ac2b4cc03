//! Certificate chains under the anchor, the trust domain's root key. A certificate's *label* is its
//! one URI, which names its role.

use std::sync::LazyLock;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;
use rcgen::{
    CertificateParams, Issuer, KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_ECDSA_P384_SHA384, SanType,
    SignatureAlgorithm,
};
use sealroom_identity::{Anchor, ChainError, Credentials, IssueError, Role, Terms};

use crate::domain::{DAY, Domain, NOW, saved, terms};

/// Each role with the one that certifies it.
const ROLES: [(Role, Role); 6] = [
    (Role::Anchor, Role::Anchor),
    (Role::Verifier, Role::Anchor),
    (Role::AttesterCa, Role::Anchor),
    (Role::ClientCa, Role::Anchor),
    (Role::Attester, Role::AttesterCa),
    (Role::Client, Role::ClientCa),
];
const SECOND: Duration = Duration::from_secs(1);

/// A certificate that `issuer` really signed, but that `certify` would never make.
fn handmade(
    issuer: &Credentials,
    uris: &[&str],
    algorithm: &'static SignatureAlgorithm,
) -> Vec<u8> {
    let signer = KeyPair::try_from(saved(issuer)[0].contents()).unwrap();
    let mut parameters = CertificateParams::default();
    parameters.subject_alt_names =
        uris.iter().map(|uri| SanType::URI((*uri).try_into().unwrap())).collect();
    let issuer = Issuer::new(CertificateParams::default(), signer);
    let key = KeyPair::generate_for(algorithm).unwrap();
    parameters.signed_by(&key, &issuer).unwrap().der().to_vec()
}

#[test]
fn a_key_passes_for_its_own_role_and_no_other() {
    let domain = Domain::new(false);
    for (held, _) in ROLES {
        let holder = domain.issue(held);
        let certified = domain.certified(&holder, held);
        assert_eq!(certified.key(), holder.key().public());
        assert_eq!(
            certified.label().to_string(),
            format!("urn:sealroom:v1:amd:example.org:{held}:name")
        );
        for (asked, _) in ROLES {
            let passes = domain.anchor.check(holder.chain(), asked).is_ok();
            assert_eq!(passes, asked == held, "{held} as {asked}");
        }
    }
}

#[test]
fn only_the_issuing_role_certifies() {
    let domain = Domain::new(false);
    for (held, _) in ROLES {
        let holder = domain.issue(held);
        for (subject, issuer) in ROLES {
            match holder.issue(terms(subject)) {
                Ok(_) => assert_eq!(held, issuer),
                Err(IssueError::Role { .. }) => assert_ne!(held, issuer),
                Err(error) => panic!("{error}"),
            }
        }
    }
    let pinned = Credentials::new_pinned("host").unwrap();
    assert!(matches!(pinned.issue(terms(Role::Verifier)), Err(IssueError::Role { .. })));
}

#[test]
fn a_faulty_chain_is_refused_for_its_fault() {
    let domain = Domain::new(false);
    let other = Domain::new(false);
    let pair =
        |domain: &Domain| <[_; 2]>::try_from(domain.issue(Role::Client).chain().clone()).unwrap();
    let [leaf, ca] = pair(&domain);
    let [foreign_leaf, foreign_ca] = pair(&other);
    let client_under = |role| {
        let issuer = domain.issue(role);
        let uri = "urn:sealroom:v1:amd:example.org:client:name";
        vec![handmade(&issuer, &[uri], &PKCS_ECDSA_P384_SHA384), issuer.chain()[0].clone()]
    };
    let length = |actual| Some(ChainError::Length { role: Role::Client, expected: 2, actual });
    let role = |actual| Some(ChainError::Role { expected: Role::ClientCa, actual });
    let unsigned = |role| Some(ChainError::Signature(role));
    for (chain, expected) in [
        (vec![leaf.clone(), ca.clone()], None),
        (client_under(Role::ClientCa), None),
        (client_under(Role::AttesterCa), role(Role::AttesterCa)),
        (client_under(Role::Verifier), role(Role::Verifier)),
        (vec![], length(0)),
        (vec![leaf.clone()], length(1)),
        (vec![leaf.clone(), ca.clone(), ca.clone()], length(3)),
        (vec![ca.clone(), leaf.clone()], unsigned(Role::ClientCa)),
        (vec![foreign_leaf.clone(), foreign_ca], unsigned(Role::ClientCa)),
        (vec![foreign_leaf, ca.clone()], unsigned(Role::Client)),
        (vec![[&leaf[..], &[0]].concat(), ca.clone()], Some(ChainError::Malformed)),
        (vec![leaf, vec![]], Some(ChainError::Malformed)),
    ] {
        assert_eq!(domain.anchor.check(&chain, Role::Client).err(), expected);
    }

    let role = Role::Verifier;
    let anchor = &domain.anchor;
    let unsigned_verifier = anchor.check(other.issue(role).chain(), role);
    assert_eq!(unsigned_verifier.err(), unsigned(role));
    let padded = [domain.issue(role).chain()[0].clone(), domain.root.chain()[0].clone()];
    assert_eq!(
        anchor.check(&padded, role).err(),
        Some(ChainError::Length { role, expected: 1, actual: 2 })
    );
}

#[test]
fn a_certificate_needs_one_sound_label_and_a_p384_key() {
    const SOUND: &str = "urn:sealroom:v1:amd:example.org:verifier:";
    let domain = Domain::new(false);
    let fault = |uris: &[&str], algorithm| {
        domain.anchor.check(&[handmade(&domain.root, uris, algorithm)], Role::Verifier).err()
    };
    let malformed = Some(ChainError::Malformed);
    assert_eq!(fault(&[SOUND], &PKCS_ECDSA_P384_SHA384), None);
    assert_eq!(fault(&[SOUND], &PKCS_ECDSA_P256_SHA256), malformed);
    for uris in [
        &[][..],
        &[SOUND, SOUND],
        &["spiffe://example.org/verifier"],
        &[&SOUND.replace("v1", "v2")],
        &[&SOUND.replace("amd", "intel")],
        &[&SOUND.replace("example", "Example")],
        &[&SOUND.replace("verifier", "root")],
        &[SOUND.trim_end_matches(':')],
        &[&format!("{SOUND}{}", "a".repeat(4096))],
    ] {
        assert_eq!(fault(uris, &PKCS_ECDSA_P384_SHA384), malformed, "{uris:?}");
    }
}

#[test]
fn labels_must_agree_with_the_anchor() {
    for simulated in [false, true] {
        let domain = Domain::new(simulated);
        let verifier = domain.issue(Role::Verifier);
        assert_eq!(domain.certified(&verifier, Role::Verifier).label().non_confidential, simulated);
        let fault = |anchor: Anchor| anchor.check(verifier.chain(), Role::Verifier).unwrap_err();
        let flipped = Anchor { non_confidential: !simulated, ..domain.anchor.clone() };
        assert_eq!(fault(flipped), ChainError::Simulation);
        let renamed = Anchor { domain: "other.org".parse().unwrap(), ..domain.anchor };
        assert!(matches!(fault(renamed), ChainError::Domain { .. }));
    }
}

#[test]
fn a_chain_is_valid_only_while_both_certificates_are() {
    let domain = Domain::new(false);
    let long = |role| Terms { now: NOW.minus(DAY), lifetime: 3 * DAY, ..terms(role) };
    let from = NOW.minus(300 * SECOND);
    let until = NOW.plus(DAY);
    for (issuer, leaf) in
        [(long(Role::ClientCa), terms(Role::Client)), (terms(Role::ClientCa), long(Role::Client))]
    {
        let client = domain.issue_on(issuer).issue(leaf).unwrap();
        let chain = domain.anchor.check(client.chain(), Role::Client).unwrap();
        for at in [from, until] {
            assert_eq!(chain.at(at).unwrap().until(), until);
        }
        for at in [from.minus(SECOND), until.plus(SECOND)] {
            assert_eq!(chain.at(at).err(), Some(ChainError::Validity { from, until, at }));
        }
    }
}

static VERIFIER: LazyLock<(Anchor, Credentials)> = LazyLock::new(|| {
    let domain = Domain::new(false);
    (domain.anchor.clone(), domain.issue(Role::Verifier))
});

proptest! {
    #[test]
    fn a_cut_or_altered_certificate_certifies_nothing_new(at: Index, bit in 0..8_u8) {
        let (anchor, verifier) = &*VERIFIER;
        let said = |der: &[u8]| {
            let it = anchor.check(&[der], Role::Verifier).ok()?.at(*NOW).ok()?;
            Some((it.key().clone(), it.label().clone(), it.until()))
        };
        let mut der = verifier.chain()[0].clone();
        let valid = said(&der).unwrap();
        let at = at.index(der.len());
        prop_assert_eq!(said(&der[..at]), None);
        // X.509 leaves its outer framing unsigned, so a change there may pass.
        der[at] ^= 1 << bit;
        prop_assert!(said(&der).is_none_or(|altered| altered == valid));
    }
}
