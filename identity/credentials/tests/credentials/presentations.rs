use sealroom_credentials::http_signature::HttpRequest;
use sealroom_credentials::vc::Signed;
use sealroom_credentials::{Cause, Holder};

use crate::scene::{Scene, altered, edited, refused};

#[test]
fn a_presentation_holds_for_its_subject_and_its_occasion() {
    let scene = Scene::new();
    let issued = scene.issue(0);
    let check = |text: &str, challenge, audience| {
        Signed::read(text.as_bytes())?.verify_presented(
            &scene.anchor,
            challenge,
            audience,
            scene.now,
        )
    };
    let [jwt, json] = [&issued.jwt, &issued.json].map(|credential| {
        let own = scene.holder.present(credential, "n-1", "lab", scene.now).unwrap();
        assert!(check(&own, "n-1", "lab").is_ok());
        refused(check(&own, "n-2", "lab"), Cause::Challenge);
        refused(check(&own, "n-1", "bank"), Cause::Audience);
        refused(scene.verify(&own), Cause::Type);
        refused(check(credential, "n-1", "lab"), Cause::Type);
        let stolen =
            Holder::generate().unwrap().present(credential, "n-1", "lab", scene.now).unwrap();
        refused(check(&stolen, "n-1", "lab"), Cause::Holder);
        own
    });
    refused(
        check(&altered(&jwt, |_, it| it["nonce"] = "n-2".into()), "n-2", "lab"),
        Cause::Signature,
    );
    refused(
        check(&altered(&jwt, |it, _| it["alg"] = "ES384".into()), "n-1", "lab"),
        Cause::Algorithm,
    );
    refused(check(&altered(&jwt, |it, _| it["kid"] = "other".into()), "n-1", "lab"), Cause::Key);
    refused(
        check(&edited(&json, |it| it["proof"]["challenge"] = "n-2".into()), "n-2", "lab"),
        Cause::Signature,
    );

    let other = Scene::new();
    let foreign = other.holder.present(&other.issue(0).jwt, "n-1", "lab", scene.now).unwrap();
    refused(check(&foreign, "n-2", "bank"), Cause::Issuer);
}

#[test]
fn the_holder_signs_only_what_is_well_formed() {
    let scene = Scene::new();
    let jwt = scene.issue(0).jwt;
    for text in ["", "a\nb", &"a".repeat(1025)] {
        assert!(scene.holder.present(&jwt, text, "lab", scene.now).is_err());
        assert!(scene.holder.present(&jwt, "n-1", text, scene.now).is_err());
    }
    let sign = |method: &str, url: &str, nonce: &str| {
        let request = HttpRequest {
            method: method.into(),
            url: url.into(),
            body_sha256: None,
            nonce: Some(nonce.into()),
        };
        scene.holder.sign_request("did:wba:a.test", &request, scene.now)
    };
    let input = sign("GET", "https://a.test/x?y", "n1").unwrap().input;
    assert!(input.ends_with(r#";nonce="n1";keyid="did:wba:a.test#key-1""#), "{input}");
    for (method, url, nonce) in [
        ("GET\n", "https://a.test/", "n1"),
        ("", "https://a.test/", "n1"),
        ("GET", "https://a.test/\n\"x\": y", "n1"),
        ("GET", "https://a.test/#part", "n1"),
        ("GET", "https://user@a.test/", "n1"),
        ("GET", "ftp://a.test/", "n1"),
        ("GET", "https://a.test/", "n\";keyid=\"x"),
    ] {
        assert!(sign(method, url, nonce).is_err(), "{method} {url} {nonce}");
    }
}
