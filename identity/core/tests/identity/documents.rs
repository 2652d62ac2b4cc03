//! Launch documents, which tie a VM to a workload and an anchor (the trust domain's root key), and
//! the claims by which a client takes a sandbox as its own.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::Index;
use sealroom_identity::{Anchor, Claim, ClaimError, LaunchDocument, LaunchError, Role, SandboxId};
use sealroom_util::Sha256Digest;

use crate::domain::Domain;

static DOCUMENT: LazyLock<LaunchDocument> =
    LazyLock::new(|| LaunchDocument::new(Domain::new(false).anchor, "job".parse().unwrap()));

/// Opens `bytes` in a VM that was launched with just those.
fn open(bytes: &[u8]) -> Result<LaunchDocument, LaunchError> {
    LaunchDocument::open(bytes, Sha256Digest::of(bytes).as_bytes())
}

#[test]
fn a_launch_document_opens_only_under_its_own_host_data() {
    let bytes = DOCUMENT.to_bytes();
    let host_data = DOCUMENT.host_data();
    assert_eq!(LaunchDocument::open(&bytes, &host_data).as_ref(), Ok(&*DOCUMENT));
    let padded = [&bytes[..], b" "].concat();
    for (bytes, host_data) in [(bytes, [0; 32]), (padded, host_data)] {
        assert!(matches!(
            LaunchDocument::open(&bytes, &host_data),
            Err(LaunchError::Digest { .. })
        ));
    }
}

#[test]
fn host_data_covers_every_field() {
    let anchor = || DOCUMENT.anchor().clone();
    let documents = [
        (anchor(), "job"),
        (anchor(), "other"),
        (Anchor { non_confidential: true, ..anchor() }, "job"),
        (Anchor { domain: "other.org".parse().unwrap(), ..anchor() }, "job"),
        (Domain::new(false).anchor, "job"),
    ];
    let digests = documents
        .map(|(anchor, name)| LaunchDocument::new(anchor, name.parse().unwrap()).host_data());
    assert_eq!(BTreeSet::from(digests).len(), digests.len());
}

#[test]
fn a_faulty_launch_document_is_refused_for_its_fault() {
    let text = String::from_utf8(DOCUMENT.to_bytes()).unwrap();
    for (valid, faulty, cause) in [
        (r#""version":1"#, r#""version":2,"new":0"#, "version 1, found 2"),
        (r#""version":1,"#, "", "missing field `version`"),
        (r#""workload""#, r#""extra":0,"workload""#, "unknown field `extra`"),
        (r#""domain""#, r#""extra":0,"domain""#, "unknown field `extra`"),
        (r#""workload""#, r#""workload":"a","workload""#, "duplicate field"),
        (r#""simulated":false,"#, "", "missing field `simulated`"),
        (r#""job""#, r#""../job""#, "workload name"),
        (r#""key":"30"#, r#""key":"31"#, "P-384"),
    ] {
        let error = open(text.replace(valid, faulty).as_bytes()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_claims_signature_covers_every_field() {
    let domain = Domain::new(false);
    let other = Domain::new(false);
    let signer = domain.issue(Role::Client);
    let outsider = domain.issue(Role::Client);
    let claim = || Claim {
        sandbox: SandboxId::of_report_id(&[1; 32]),
        attester_key: outsider.key().public().clone(),
        workload: "job".parse().unwrap(),
    };
    let anchor = &domain.anchor;
    let client = &domain.certified(&signer, Role::Client);
    let signature = &claim().sign(anchor, signer.key()).unwrap();
    assert_eq!(claim().verify(anchor, client, signature).unwrap().claim(), &claim());
    for changed in [
        Claim { sandbox: SandboxId::of_report_id(&[2; 32]), ..claim() },
        Claim { attester_key: other.anchor.key.clone(), ..claim() },
        Claim { workload: "other".parse().unwrap(), ..claim() },
    ] {
        assert_eq!(changed.verify(anchor, client, signature).err(), Some(ClaimError));
    }
    for (anchor, client, signature) in [
        (&other.anchor, client, &signature[..]),
        (anchor, &domain.certified(&outsider, Role::Client), signature),
        (anchor, client, &[]),
    ] {
        assert_eq!(claim().verify(anchor, client, signature).err(), Some(ClaimError));
    }
}

proptest! {
    #[test]
    fn a_cut_or_arbitrary_launch_document_is_refused(cut: Index, noise: Vec<u8>) {
        let bytes = DOCUMENT.to_bytes();
        prop_assert!(open(&bytes[..cut.index(bytes.len())]).is_err());
        prop_assert!(open(&noise).is_err());
    }
}
