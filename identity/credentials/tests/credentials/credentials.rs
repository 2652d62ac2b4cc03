use std::time::Duration;

use coset::cbor::Value as Cbor;
use coset::{CborSerializable, CoseSign1, TaggedCborSerializable};
use sealroom_credentials::vc::{Form, LIST_LENGTH, Signed};
use sealroom_credentials::{Cause, SigningError};
use serde_json::{Value, json};

use crate::scene::{DAY, LIFETIME, Scene, altered, edited, encode, refused};

type Edit = fn(&mut Value, &mut Value);

#[test]
fn three_forms_say_the_same_and_only_to_their_own_domain_in_their_own_time() {
    let scene = Scene::new();
    // Another trust domain with the same name, but another anchor (root key).
    let namesake = Scene::new();
    let issued = scene.issue(0);
    let expected = scene.verify(&issued.jwt).unwrap().skip_status().credential().clone();
    assert_eq!(expected.issuer.id, "did:web:verifier.example.org%3A8443");
    assert!(expected.credential_subject.platform.tcb.contains_key("microcode"));
    for form in [issued.jwt.as_bytes(), &issued.cose, issued.json.as_bytes()] {
        assert_eq!(scene.verify(form).unwrap().skip_status().credential(), &expected);
        refused(namesake.verify(form), Cause::Issuer);
        for at in [scene.now.plus(LIFETIME), scene.now.minus(Duration::from_secs(61))] {
            refused(Signed::read(form).unwrap().verify(&scene.anchor, at), Cause::Validity);
        }
    }
}

#[test]
fn text_forms_read_the_same_however_they_were_saved() {
    let scene = Scene::new();
    let issued = scene.issue(0);
    let pretty =
        serde_json::to_string_pretty(&serde_json::from_str::<Value>(&issued.json).unwrap());
    for text in [format!("{}\n{}", &issued.jwt[..76], &issued.jwt[76..]), pretty.unwrap()] {
        let windows = format!("\u{feff}\n{text}\n\n").replace('\n', "\r\n");
        assert!(scene.verify(&windows).is_ok());
        assert!(
            scene
                .verify(windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())
                .is_ok()
        );
    }
}

#[test]
fn a_hostile_jwt_is_refused_by_cause() {
    let scene = Scene::new();
    let jwt = scene.issue(0).jwt;
    let cases: [(Edit, Cause); 12] = [
        (
            |_, payload| payload["credentialSubject"]["didWba"] = "did:wba:bank.test".into(),
            Cause::Holder,
        ),
        (|header, _| header["alg"] = "none".into(), Cause::Algorithm),
        (|header, _| header["alg"] = "HS384".into(), Cause::Algorithm),
        (|header, _| header["jwk"] = json!({ "kty": "EC" }), Cause::Header),
        (|header, _| header["jku"] = "https://keys.test".into(), Cause::Header),
        (|header, _| header["crit"] = json!(["b64"]), Cause::Header),
        (|header, _| header["kid"] = "other".into(), Cause::Key),
        (|header, _| header["typ"] = "JWT".into(), Cause::Type),
        (|_, payload| payload["type"][1] = "Other".into(), Cause::Type),
        (|_, payload| payload["@context"][1] = "https://context.test".into(), Cause::Context),
        (|_, payload| payload["credentialSubject"]["simulated"] = false.into(), Cause::Issuer),
        (
            |_, payload| {
                let id = format!("spiffe://other.org/workload/job/sandbox/{}", "0".repeat(32));
                payload["credentialSubject"]["spiffeId"] = id.into();
            },
            Cause::Issuer,
        ),
    ];
    assert!(scene.verify(scene.forge("credentials", &jwt, |_, _| {})).is_ok());
    for (edit, cause) in cases {
        refused(scene.verify(scene.forge("credentials", &jwt, edit)), cause);
    }
    refused(scene.verify(scene.forge("svid_jwt", &jwt, |_, _| {})), Cause::Signature);
    refused(
        scene.verify(altered(&jwt, |_, it| it["credentialSubject"]["workload"] = "x".into())),
        Cause::Signature,
    );

    let lasting = scene.forge("credentials", &jwt, |_, it| it["validUntil"] = "2999-01-01".into());
    let after_the_key = scene.now.plus(2 * DAY);
    refused(
        Signed::read(lasting.as_bytes()).unwrap().verify(&scene.anchor, after_the_key),
        Cause::Validity,
    );
}

#[test]
fn size_depth_and_repeated_keys_are_refused_in_each_part() {
    let nested = |levels: usize| format!("{}{}", "[".repeat(levels), "]".repeat(levels));
    assert!(sealroom_credentials::json::parse(nested(32).as_bytes()).is_ok());
    for (json, cause) in [
        (nested(33), Cause::Depth),
        (r#"{"a":{"b":1,"\u0062":2}}"#.to_owned(), Cause::DuplicateKey),
        (format!("[{:?}]", "a".repeat(64 << 10)), Cause::Size),
    ] {
        let valid = encode(r#"{"alg":"ES384"}"#);
        let json = &json;
        for document in [
            json.clone(),
            format!("{}.{valid}.", encode(json)),
            format!("{valid}.{}.", encode(json)),
        ] {
            refused(Signed::read(document.as_bytes()), cause);
        }
    }
}

#[test]
fn a_hostile_proof_is_refused_by_cause() {
    let scene = Scene::new();
    let json = scene.issue(0).json;
    type Edit = fn(&mut Value);
    let cases: [(Edit, Cause); 8] = [
        (|it| it["credentialSubject"]["workload"] = "x".into(), Cause::Signature),
        (|it| it["proof"]["created"] = "2020-01-01T00:00:00Z".into(), Cause::Signature),
        (|it| it["proof"] = Value::Null, Cause::Algorithm),
        (|it| it["proof"]["type"] = "Other".into(), Cause::Algorithm),
        (|it| it["proof"]["cryptosuite"] = "eddsa-rdfc-2022".into(), Cause::Algorithm),
        (|it| it["proof"]["verificationMethod"] = "did:key:other".into(), Cause::Key),
        (|it| it["proof"]["proofPurpose"] = "authentication".into(), Cause::Type),
        (|it| it["proof"]["@context"] = json!([]), Cause::Context),
    ];
    for (edit, cause) in cases {
        refused(scene.verify(edited(&json, edit)), cause);
    }
}

#[test]
fn a_hostile_cose_is_refused_by_cause() {
    let scene = Scene::new();
    let cose = scene.issue(0).cose;
    type Edit = fn(&mut CoseSign1);
    let cases: [(Edit, Cause); 4] = [
        (|it| it.signature[0] ^= 1, Cause::Signature),
        (|it| it.protected.header.alg = None, Cause::Algorithm),
        (|it| it.protected.header.iv = vec![1], Cause::Header),
        (|it| it.unprotected.key_id = vec![1], Cause::Header),
    ];
    for (edit, cause) in cases {
        let mut signed = CoseSign1::from_tagged_slice(&cose).unwrap();
        signed.protected.original_data = None;
        edit(&mut signed);
        refused(scene.verify(signed.to_tagged_vec().unwrap()), cause);
    }

    // Counter-signatures, each in the protected header of the one before.
    let mut header = Vec::new();
    for _ in 0..6000 {
        let signature =
            Cbor::Array(vec![header.into(), Cbor::Map(Vec::new()), Cbor::Bytes(Vec::new())]);
        header = Cbor::Map(vec![(7.into(), signature)]).to_vec().unwrap();
    }
    let parts = vec![header.into(), Cbor::Map(Vec::new()), Cbor::Null, Cbor::Bytes(Vec::new())];
    refused(scene.verify(Cbor::Tag(18, Box::new(parts.into())).to_vec().unwrap()), Cause::Header);
}

#[test]
fn only_the_current_list_of_its_own_issuer_clears_a_credential() {
    let mut scene = Scene::new();
    let other = Scene::new();
    let serial = LIST_LENGTH + 9;
    let jwt = scene.issue(serial).jwt;
    let check = |scene: &Scene, list: &[u8]| scene.verify(&jwt).unwrap().check_status(list);
    let list = |scene: &Scene, number, revoked: &[u64]| {
        scene.issuer().status_list(number, revoked, Form::Jwt).unwrap()
    };
    for form in [Form::Jwt, Form::Cose, Form::DataIntegrity] {
        let list = |revoked| scene.issuer().status_list(1, revoked, form).unwrap();
        let neighbours = [serial - 1, serial + 1];
        let own = [serial];
        check(&scene, &list(&neighbours)).unwrap();
        refused(check(&scene, &list(&own)), Cause::Revoked);
    }
    for wrong in [list(&scene, 0, &[]), list(&other, 1, &[]), jwt.clone().into_bytes()] {
        refused(check(&scene, &wrong), Cause::Status);
    }
    let saved = list(&scene, 1, &[]);
    scene.now = scene.now.plus(Duration::from_secs(300));
    refused(check(&scene, &saved), Cause::Status);
}

#[test]
fn nothing_is_issued_across_kinds_or_beyond_the_keys_life() {
    let hardware = Scene::of("example.org", false);
    let scene = Scene::new();
    let error = hardware.issuer().jwt_svid(&hardware.grant(), &[]).unwrap_err();
    assert!(matches!(error, SigningError::Unexpected(_)), "{error}");
    let mut grant = scene.grant();
    grant.until = scene.now.plus(2 * DAY);
    let error = scene.issuer().jwt_svid(&grant, &[]).unwrap_err();
    assert!(matches!(error, SigningError::Chain(_)), "{error}");
}
