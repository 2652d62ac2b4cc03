//! What a sandbox's DID key signs for agents: A2A (Agent2Agent) cards, and HTTP requests in the
//! name of its `did:wba`, the Agent Network Protocol's kind of DID.

use std::time::Duration;

use proptest::prelude::*;
use sealroom_credentials::card_signature::{EXTENSION, attestation};
use sealroom_credentials::http_signature::{Checker, HttpRequest, SignatureHeaders};
use sealroom_credentials::{Cause, Holder, HolderError, PeerRule};
use sealroom_util::Sha256Digest;
use serde_json::{Value, json};

use crate::scene::{Scene, refused};

#[test]
fn the_did_key_signs_only_a_card_that_is_true_of_its_sandbox() {
    let scene = Scene::new();
    let credential = scene.verify(scene.issue(0).jwt).unwrap().skip_status();
    let subject = &credential.credential().credential_subject;
    let extension = json!({ "uri": EXTENSION, "params": attestation(subject) });
    let sign = |change: &dyn Fn(&mut Value)| {
        let mut card = json!({ "name": "lab", "capabilities": { "extensions": [extension] } });
        change(&mut card);
        scene.holder.sign_card(&card, subject).map(drop).map_err(|error| match error {
            HolderError::Refused(refusal) => refusal.cause,
            error => panic!("{error}"),
        })
    };
    assert_eq!(sign(&|_| {}), Ok(()));
    assert_eq!(sign(&|card| card["aud"] = json!("bank")), Err(Cause::Type));
    assert_eq!(sign(&|card| card["capabilities"] = json!({})), Err(Cause::Holder));
    assert_eq!(
        sign(&|card| card["capabilities"]["extensions"][0]["params"]["simulated"] = json!(false)),
        Err(Cause::Holder)
    );
}

#[test]
fn an_http_signature_holds_once_for_its_own_request_signer_and_time() {
    let scene = Scene::new();
    let mut checker = Checker::default();
    let request = HttpRequest {
        method: "POST".into(),
        url: "http://a.test/x".into(),
        body_sha256: Some(Sha256Digest::of(b"a")),
        nonce: None,
    };
    let sign = || scene.holder.sign_request("did:wba:a", &request, scene.now).unwrap();
    let headers = sign();
    let key = scene.holder.key();
    let outsider = Holder::generate().unwrap().key();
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
    refused(check(&request, &headers, ("did:wba:a", &outsider), scene.now), Cause::Signature);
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
