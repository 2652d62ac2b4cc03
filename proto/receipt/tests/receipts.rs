//! Receipts on a simulated chip.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

use std::fs;
use std::sync::LazyLock;

use proptest::prelude::*;
use sealroom_appraisal::{Appraiser, Policy, Roots};
use sealroom_fake_amd::{Blueprint, Factory, FakeAmd, Guest, Model};
use sealroom_identity::{Anchor, LaunchDocument, PrivateKey};
use sealroom_receipt::{Draft, Error, FileDigest, Listing, Statement, Unappraised};
use sealroom_util::{EvidenceKind, Measurement, Sha256Digest, Timestamp};

static CHIP: LazyLock<FakeAmd> = LazyLock::new(|| {
    Factory::generate().unwrap().build(&Blueprint::new(Model::default())).unwrap()
});
static RECEIPT: LazyLock<Vec<u8>> = LazyLock::new(|| receipt(|_| {}));

fn receipt(change: fn(&mut Guest)) -> Vec<u8> {
    let key = PrivateKey::generate().unwrap().public().clone();
    let anchor = Anchor { domain: "example.org".parse().unwrap(), non_confidential: true, key };
    let launch = LaunchDocument::new(anchor, "job".parse().unwrap()).locked(true);
    let draft = Draft::new(&Statement {
        launch_digest: Measurement::from_bytes([1; 48]),
        launch_document: String::from_utf8(launch.to_bytes()).unwrap(),
        entry: vec!["true".into()],
        inputs: Default::default(),
        outputs: Default::default(),
        exit_status: 3,
        secrets: Default::default(),
        egress: Vec::new(),
        finished_at: Timestamp::now(),
        evidence_kind: Some(EvidenceKind::Simulated),
    })
    .unwrap();
    let mut guest = Guest {
        measurement: [1; 48],
        host_data: launch.host_data(),
        report_data: draft.report_data(),
        ..Guest::default()
    };
    change(&mut guest);
    draft
        .sign(
            &CHIP.sign(&guest),
            &[CHIP.intermediate_der().to_vec(), CHIP.leaf_der().to_vec()],
            b"",
            Timestamp::now(),
        )
        .unwrap()
}

#[test]
fn only_its_own_root_and_digest_prove_a_receipt() {
    let appraise = |roots, digest: Option<u8>| {
        let policy = digest.map_or(Policy::default(), |byte| {
            Policy::default().expecting_measurements([Measurement::from_bytes([byte; 48])])
        });
        Unappraised::read(&RECEIPT).unwrap().appraise(
            &Appraiser::new(roots),
            policy,
            Timestamp::now(),
        )
    };
    let own = || Roots::simulated(CHIP.root_der()).unwrap();
    let proven = appraise(own(), Some(1)).unwrap();
    assert!(
        proven.simulated() && proven.launch().is_locked() && proven.statement().exit_status == 3
    );
    assert!(
        proven.verify_credential(proven.launch().anchor()).unwrap_err().contains("its credential")
    );
    assert!(appraise(own(), Some(2)).is_err() && appraise(own(), None).is_err());
    assert_ne!(appraise(Roots::amd(), Some(1)).unwrap_err().verdict().genuine(), Some(true));
}

#[test]
fn a_genuine_report_of_anything_else_does_not_fit() {
    let changes: [fn(&mut Guest); 3] =
        [|it| it.report_data[0] ^= 1, |it| it.measurement[0] ^= 1, |it| it.host_data[0] ^= 1];
    for change in changes {
        assert!(matches!(Unappraised::read(&receipt(change)), Err(Error::Changed(_))));
    }
}

#[test]
fn each_changed_missing_or_added_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("a")).unwrap();
    for (path, text) in [("a/same", "x"), ("changed", "y"), ("added", "x"), ("receipt.cose", "")] {
        fs::write(folder.path().join(path), text).unwrap();
    }
    let digest = FileDigest { size: 1, sha256: Sha256Digest::of(b"x") };
    let expected =
        ["a/same", "a/../added", "changed", "missing"].map(|path| (path.to_owned(), digest)).into();
    let differences = Listing::differences(folder.path(), &expected, Some("receipt.cose")).unwrap();
    assert_eq!(
        Vec::from_iter(differences.iter().map(|it| &it.path)),
        ["a/../added", "changed", "missing", "added"]
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_look_alike_is_not_excused_and_a_vast_file_is_not_hashed() {
    use std::os::unix::ffi::OsStrExt;

    let folder = tempfile::tempdir().unwrap();
    let path = |name: &[u8]| folder.path().join(std::ffi::OsStr::from_bytes(name));
    fs::write(path("a\u{fffd}".as_bytes()), "x").unwrap();
    fs::write(path(b"a\xff"), "x").unwrap();
    std::os::unix::fs::symlink("elsewhere", path(b"receipt.cose")).unwrap();
    fs::File::create(path(b"vast")).unwrap().set_len(1 << 30).unwrap();
    let digest = FileDigest { size: 1, sha256: Sha256Digest::of(b"x") };
    let expected = ["a\u{fffd}", "vast"].map(|path| (path.to_owned(), digest)).into();
    let differences = Listing::differences(folder.path(), &expected, Some("receipt.cose")).unwrap();
    assert_eq!((differences.len(), &*differences[0].actual), (3, "1073741824 bytes"));
}

#[test]
fn a_listing_is_bounded() {
    let folder = tempfile::tempdir().unwrap();
    (0..10_000).for_each(|number| fs::write(folder.path().join(number.to_string()), "").unwrap());
    assert_eq!(Listing::of(folder.path()).unwrap().files.len(), 10_000);
    fs::create_dir(folder.path().join("more")).unwrap();
    assert!(Listing::of(folder.path()).unwrap_err().to_string().contains("at most 10000"));
}

proptest! {
    #[test]
    fn any_changed_byte_is_refused(at: prop::sample::Index, change in 1..=255_u8) {
        let mut receipt = RECEIPT.clone();
        *at.get_mut(&mut receipt) ^= change;
        prop_assert!(Unappraised::read(&receipt).is_err());
    }
}
