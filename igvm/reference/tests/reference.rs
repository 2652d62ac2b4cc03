//! Only what a trusted key signed as reference values reads as such.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

use proptest::prelude::*;
use sealroom_identity::{PrivateKey, cose};
use sealroom_reference::{MAX_BYTES, ReferenceValues, Signed};
use sealroom_util::Sha256Digest;

fn values() -> ReferenceValues {
    ReferenceValues {
        name: "app".parse().unwrap(),
        version: 3,
        image_id: Sha256Digest::of(b"image"),
        digests: Vec::new(),
        files: Default::default(),
        inputs: serde_json::json!({}),
        sbom: serde_json::json!({ "bomFormat": "CycloneDX" }),
    }
}

#[test]
fn each_fault_is_refused_by_name() {
    let [key, other] = [(); 2].map(|()| PrivateKey::generate().unwrap());
    let document = values().sign(&key).unwrap();
    let trusted = [other.public().clone(), key.public().clone()];
    let signed = Signed::verify(&document, &trusted).unwrap();
    assert_eq!((signed.values(), signed.signer()), (&values(), key.public()));

    let other_purpose =
        cose::sign(&key, "application/json", serde_json::to_vec(&values()).unwrap()).unwrap();
    for (document, signers, cause) in [
        (&document, &trusted[..1], "not a trusted signer"),
        (&other_purpose, &trusted[..], "content type"),
        (&vec![0; MAX_BYTES + 1], &trusted[..], "at most"),
        (&vec![0x81; 100_000], &trusted[..], "COSE_Sign1"),
    ] {
        let error = Signed::verify(document, signers).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

proptest! {
    #[test]
    fn no_changed_bit_verifies(place: prop::sample::Index, bit in 0..8_u8) {
        let key = PrivateKey::generate().unwrap();
        let mut document = values().sign(&key).unwrap();
        let index = place.index(document.len());
        document[index] ^= 1 << bit;
        prop_assert!(Signed::verify(&document, &[key.public().clone()]).is_err());
    }
}
