//! PEM files of keys, and `trust.pem`, which holds the certificate of the anchor (the trust
//! domain's root key).

use std::path::Path;

use pem::Pem;
use proptest::prelude::*;
use sealroom_identity::{Credentials, PemError, Role, TrustBundle};

use crate::domain::{Domain, saved};

fn read<T>(load: fn(&Path) -> Result<T, PemError>, bytes: impl AsRef<[u8]>) -> Result<T, PemError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), bytes).unwrap();
    load(file.path())
}

fn text(blocks: &[&Pem]) -> String {
    blocks.iter().map(|block| pem::encode(block).replace('\r', "")).collect()
}

fn as_people_save(text: &str) -> [String; 6] {
    [
        text.to_owned(),
        text.replace('\n', "\r\n"),
        format!("\u{feff}{text}"),
        text.trim_end().to_owned(),
        text.replace('\n', " \n"),
        text.replace("-----BEGIN", "\n# A note\n\n-----BEGIN"),
    ]
}

#[test]
fn credentials_load_however_they_were_saved() {
    let client = Domain::new(false).issue(Role::Client);
    let [key, leaf, ca] = &saved(&client).try_into().unwrap();
    for order in [[key, leaf, ca], [leaf, key, ca], [leaf, ca, key]] {
        for text in as_people_save(&text(&order)) {
            let loaded = read(Credentials::load, text).unwrap();
            assert_eq!(loaded.key().public(), client.key().public());
            assert_eq!(loaded.chain(), client.chain());
        }
    }
}

#[test]
fn credentials_with_the_wrong_contents_are_refused() {
    let domain = Domain::new(false);
    let [key, leaf, ca] = &saved(&domain.issue(Role::Client)).try_into().unwrap();
    let other_key = &saved(&domain.root)[0];
    for (fault, text) in [
        ("empty", String::new()),
        ("no key", text(&[leaf, ca])),
        ("no certificate", text(&[key])),
        ("two keys", text(&[key, other_key, leaf, ca])),
        ("another's key", text(&[other_key, leaf, ca])),
        ("damaged key", text(&[&Pem::new("PRIVATE KEY", [0]), leaf, ca])),
        ("issuer first", text(&[key, ca, leaf])),
        ("unknown block", text(&[key, leaf, ca, &Pem::new("X509 CRL", [0])])),
        ("no base64", text(&[key, leaf, ca]).replace('M', "!")),
    ] {
        assert!(matches!(read(Credentials::load, text), Err(PemError::Content { .. })), "{fault}");
    }
    let oversized = text(&[key, leaf, ca]) + &"\n".repeat(64 << 10);
    assert!(matches!(read(Credentials::load, oversized), Err(PemError::File(_))));
}

#[cfg(unix)]
#[test]
fn only_the_owner_can_read_a_saved_key() {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("key.pem");
    Domain::new(false).root.save(&path).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn a_bundle_has_one_anchor_and_a_root_exactly_if_simulated() {
    let hardware = Domain::new(false);
    let simulated = Domain::new(true);
    let [key, hardware_anchor] = &saved(&hardware.root).try_into().unwrap();
    let simulated_anchor = &saved(&simulated.root)[1];
    let root = &saved(&Credentials::new_pinned("root").unwrap())[1];
    for (blocks, domain) in [
        (&[hardware_anchor][..], &hardware),
        (&[simulated_anchor, root], &simulated),
        (&[root, simulated_anchor], &simulated),
    ] {
        let written = read(TrustBundle::load, text(blocks)).unwrap().to_pem();
        for text in as_people_save(&written) {
            let bundle = read(TrustBundle::load, text).unwrap();
            assert_eq!(bundle.anchor(), &domain.anchor);
            assert_eq!(
                bundle.simulated_root(),
                domain.anchor.non_confidential.then(|| root.contents())
            );
        }
    }
    for (fault, blocks) in [
        ("empty", &[][..]),
        ("a role key for an anchor", &[&saved(&hardware.issue(Role::Verifier))[1]]),
        ("two anchors", &[hardware_anchor, simulated_anchor]),
        ("a root beside hardware", &[hardware_anchor, root]),
        ("no root", &[simulated_anchor]),
        ("two roots", &[simulated_anchor, root, root]),
        ("a key", &[hardware_anchor, key]),
    ] {
        assert!(
            matches!(read(TrustBundle::load, text(blocks)), Err(PemError::Content { .. })),
            "{fault}"
        );
    }
}

proptest! {
    #[test]
    fn arbitrary_contents_are_refused(key: Vec<u8>, certificate: Vec<u8>) {
        let certificate_block = Pem::new("CERTIFICATE", certificate);
        prop_assert!(read(Credentials::load, &key).is_err());
        prop_assert!(read(Credentials::load, text(&[&Pem::new("PRIVATE KEY", key), &certificate_block])).is_err());
        prop_assert!(read(TrustBundle::load, text(&[&certificate_block])).is_err());
    }
}
