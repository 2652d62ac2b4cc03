use std::time::Duration;

use proptest::prelude::*;
use sealroom_credentials::a2a::{Card, EXTENSION};
use sealroom_credentials::http_signature::{Checker, HttpRequest, SignatureHeaders};
use sealroom_credentials::{Cause, Holder, HolderError, PeerRule, anp};
use sealroom_util::Sha256Digest;
use serde_json::{Value, json};

use crate::scene::{Scene, refused};

fn sign(scene: &Scene, card: &Value) -> Result<Card, HolderError> {
    let credential = scene.verify(scene.issue(0).jwt).unwrap().skip_status();
    scene.holder.sign_card(card.to_string().as_bytes(), &credential.credential().credential_subject)
}

#[test]
fn a_signed_card_has_only_a_cards_members_and_the_attesters_own_extension() {
    let scene = Scene::new();
    let written = json!({
        "name": "lab",
        "iss": "did:key:forged",
        "signatures": [{ "protected": "x" }],
        "supportedInterfaces": [{ "url": "http://localhost:81/localhost" }, { "url": "127.0.0.1:82" }, { "url": "https://lab.test/" }],
        "capabilities": { "streaming": false, "extensions": [{ "uri": EXTENSION, "params": { "simulated": false } }, { "uri": "u", "required": false }] },
    });
    let card = sign(&scene, &written).unwrap();
    let (signed, host) = (card.as_json(), scene.issue(0).spiffe_id.sandbox.host_name());
    assert_eq!(
        Card::verify(signed.to_string().as_bytes(), &scene.holder.key()).as_ref(),
        Ok(&card)
    );
    assert_eq!((&signed["iss"], signed["signatures"].as_array().unwrap().len()), (&Value::Null, 1));
    let urls = json!([{ "url": format!("http://{host}:81/localhost") }, { "url": format!("{host}:82") }, { "url": "https://lab.test/" }]);
    assert_eq!(
        (&signed["supportedInterfaces"], &signed["capabilities"]["streaming"]),
        (&urls, &json!(false))
    );
    let extensions = &signed["capabilities"]["extensions"];
    assert_eq!(
        (&extensions[0], &extensions[1]["params"]["simulated"], &extensions[2]),
        (&json!({ "uri": "u" }), &json!(true), &Value::Null)
    );

    let with_empties = sign(&scene, &json!({ "name": "lab", "skills": [] })).unwrap();
    assert_eq!(
        (
            &with_empties.as_json()["skills"],
            with_empties.as_json()["signatures"].as_array().unwrap().len()
        ),
        (&json!([]), 2)
    );
    for wrong in [
        json!([]),
        json!({}),
        json!({ "name": 1 }),
        json!({ "name": "old", "url": "http://localhost" }),
        json!({ "name": "a".repeat(65_400) }),
    ] {
        assert!(sign(&scene, &wrong).is_err());
    }
}

#[test]
fn a_description_takes_the_sandboxs_did() {
    let described =
        anp::described_as(br#"{"name":"lab","did":"did:wba:made.up","proof":{}}"#, "did:wba:real");
    assert_eq!(described.unwrap(), json!({ "name": "lab", "did": "did:wba:real" }));
    refused(anp::described_as(b"[]", "did:wba:real"), Cause::Malformed);
}

#[test]
fn an_http_signature_holds_once_for_its_own_request_signer_and_time() {
    let (scene, mut checker) = (Scene::new(), Checker::default());
    let request = HttpRequest {
        method: "POST".into(),
        url: "http://a.test/x".into(),
        body_sha256: Some(Sha256Digest::of(b"a")),
        nonce: None,
    };
    let sign = || scene.holder.sign_request("did:wba:a", &request, scene.now).unwrap();
    let (headers, key, stranger) = (sign(), scene.holder.key(), Holder::generate().unwrap().key());
    let mut check = |request: &HttpRequest, headers: &SignatureHeaders, signer, at| {
        checker.check(request, headers, signer, at)
    };
    let own = ("did:wba:a", &key);

    refused(
        check(
            &HttpRequest { url: "http://a.test/y".into(), ..request.clone() },
            &headers,
            own,
            scene.now,
        ),
        Cause::Signature,
    );
    refused(
        check(
            &HttpRequest { body_sha256: Some(Sha256Digest::of(b"b")), ..request.clone() },
            &headers,
            own,
            scene.now,
        ),
        Cause::Header,
    );
    refused(check(&request, &headers, ("did:wba:b", &key), scene.now), Cause::Header);
    refused(check(&request, &headers, ("did:wba:a", &stranger), scene.now), Cause::Signature);
    refused(
        check(&request, &SignatureHeaders { input: String::new(), ..sign() }, own, scene.now),
        Cause::Malformed,
    );
    refused(
        check(&request, &headers, own, scene.now.minus(Duration::from_secs(61))),
        Cause::Validity,
    );
    check(&request, &headers, own, scene.now).unwrap();
    refused(
        check(&request, &headers, own, scene.now.plus(Duration::from_secs(299))),
        Cause::Replay,
    );
    check(&request, &sign(), own, scene.now).unwrap();
    refused(
        check(&request, &sign(), own, scene.now.plus(Duration::from_secs(300))),
        Cause::Validity,
    );

    let later = scene.now.plus(Duration::from_secs(400));
    check(&request, &scene.holder.sign_request("did:wba:a", &request, later).unwrap(), own, later)
        .unwrap();
    refused(check(&request, &headers, own, scene.now), Cause::Validity);
}

proptest! {
    #[test]
    fn a_peer_rule_prints_as_it_was_written(text in "([a-c./=]|(ab){48}){0,6}") {
        if let Ok(rule) = text.parse::<PeerRule>() {
            prop_assert_eq!(rule.to_string(), text);
        }
    }

    #[test]
    fn no_made_up_signature_input_is_accepted(input in "(sig1=|created=|nonce=|[;\"()1-]|9{12}){0,9}") {
        let request = HttpRequest { method: "GET".into(), url: "http://a.test/".into(), body_sha256: None, nonce: None };
        let headers = SignatureHeaders { input, signature: "sig1=::".into(), content_digest: None };
        let signer = ("did:wba:a", &Holder::generate().unwrap().key());
        prop_assert!(Checker::default().check(&request, &headers, signer, sealroom_util::Timestamp::now()).is_err());
    }
}
