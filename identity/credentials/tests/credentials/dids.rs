//! DID resolution and documents. `did:wba` is the Agent Network Protocol's variant of `did:web`.

use sealroom_credentials::did::{Document, url_of};
use sealroom_credentials::{Cause, Holder, Multikey};

use crate::scene::{Scene, edited, refused};

#[test]
fn a_did_leads_to_one_https_address_with_a_dns_name() {
    for (did, url) in [
        ("did:web:a.test", "https://a.test/.well-known/did.json"),
        ("did:wba:A.test%3A8443:user:e1_x", "https://a.test:8443/user/e1_x/did.json"),
    ] {
        assert_eq!(url_of(did).unwrap(), url);
    }
    for rest in [
        "",
        "192.0.2.1",
        "0x7f.1",
        "a.test%2Fx",
        "u@a.test",
        "a.test:..",
        "a.test:x?y",
        "a.test%3A0",
    ] {
        refused(url_of(&format!("did:web:{rest}")), Cause::Malformed);
    }
    let key = Holder::generate().unwrap().key();
    assert_eq!(Multikey::from_did(&key.did()), Ok(key));
    refused(Multikey::from_did(&key.did()[..50]), Cause::Key);
}

#[test]
fn a_did_wba_document_must_be_signed_by_the_key_that_its_did_pins() {
    let scene = Scene::new();
    let issued = scene.issue(0);
    let sign =
        |holder: &Holder| holder.document(&scene.host, &issued.spiffe_id, true, scene.now).unwrap();
    let own = sign(&scene.holder);
    let other = sign(&Holder::generate().unwrap());
    let parse = |text: &str| Document::parse(text.as_bytes(), &issued.did_wba);
    let method = format!("{}#key-1", issued.did_wba);
    assert_eq!(parse(&own).unwrap().as_json()["authentication"][0], method);
    refused(parse(&other), Cause::Holder);
    refused(parse(&edited(&other, |it| it["id"] = issued.did_wba.as_str().into())), Cause::Key);
    let extended = edited(&own, |it| it["service"] = "https://elsewhere.test".into());
    refused(parse(&extended), Cause::Signature);

    let admit = |text: &str| {
        scene.issuer().check_document(text.as_bytes(), &issued.spiffe_id, &scene.holder.key())
    };
    admit(&own).unwrap();
    refused(admit(&extended), Cause::Type);
    refused(admit(&edited(&own, |it| it["proof"]["note"] = "x".into())), Cause::Type);
    refused(admit(&edited(&own, |it| it["proof"]["proofValue"] = "z1".into())), Cause::Signature);
}
