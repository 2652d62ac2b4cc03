use std::collections::BTreeMap;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use sealroom_credentials::Cause;
use sealroom_credentials::spiffe::{Bundle, JwtSvid};
use sealroom_identity::TrustDomain;
use serde_json::{Value, json};

use crate::scene::{LIFETIME, Scene, altered, encode, refused};

fn entry(scene: &Scene) -> (TrustDomain, Bundle) {
    let served = Bundle::of(&[&scene.keys], 1, true).to_json();
    (scene.anchor.domain.clone(), Bundle::parse(served.as_bytes()).unwrap())
}

#[test]
fn a_hostile_jwt_svid_is_refused_by_cause() {
    let scene = Scene::new();
    let partner = Scene::of("partner.org", true);
    let bundles = BTreeMap::from([entry(&scene), entry(&partner)]);
    let verify = |token: &str| JwtSvid::verify(token, &bundles, "db", scene.now);
    let token = scene.issuer().jwt_svid(&scene.grant(), &["queue".into(), "db".into()]).unwrap();
    assert_eq!(verify(&token).unwrap().claims()["workload"], "job");

    type Edit = fn(&mut Value, &mut Value);
    let cases: [(Edit, Cause); 10] = [
        (|header, _| header["alg"] = "none".into(), Cause::Algorithm),
        (|header, _| header["x5c"] = json!([]), Cause::Header),
        (|header, _| header["typ"] = "vc+jwt".into(), Cause::Type),
        (|_, claims| claims["aud"] = "dbx".into(), Cause::Audience),
        (|_, claims| claims["exp"] = Value::Null, Cause::Malformed),
        (|_, claims| claims["nbf"] = claims["exp"].clone(), Cause::Validity),
        (|_, claims| claims["sub"] = "spiffe://example.org/a/../b".into(), Cause::Malformed),
        (|_, claims| claims["sub"] = "spiffe://unknown.org/a".into(), Cause::Issuer),
        // One domain's key cannot speak for another.
        (|_, claims| claims["sub"] = "spiffe://partner.org/a".into(), Cause::Key),
        (|header, _| header["kid"] = "".into(), Cause::Key),
    ];
    for (edit, cause) in cases {
        refused(verify(&scene.forge("svid_jwt", &token, edit)), cause);
    }
    refused(
        verify(&altered(&token, |_, claims| claims["workload"] = "x".into())),
        Cause::Signature,
    );
    refused(JwtSvid::verify(&token, &bundles, "db", scene.now.plus(LIFETIME)), Cause::Validity);
}

#[test]
fn another_issuers_bundle_and_token_are_understood() {
    let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
    let (x, y) = key.public_key().as_ref()[1..].split_at(32);
    let jwk = json!({ "use": "jwt-svid", "kid": "k", "kty": "EC", "crv": "P-256", "x": encode(x), "y": encode(y) });
    let parse = |key: &Value| {
        Bundle::parse(json!({ "keys": [key, { "use": "new" }] }).to_string().as_bytes())
    };
    let bundles = BTreeMap::from([("other.org".parse().unwrap(), parse(&jwk).unwrap())]);

    let claims = json!({ "sub": "spiffe://other.org/ns/a", "aud": "db", "exp": 1e11 }).to_string();
    let input = format!("{}.{}", encode(r#"{"alg":"ES256","kid":"k"}"#), encode(claims));
    let token =
        format!("{input}.{}", encode(key.sign(&SystemRandom::new(), input.as_bytes()).unwrap()));
    let svid = JwtSvid::verify(&token, &bundles, "db", sealroom_util::Timestamp::now()).unwrap();
    assert_eq!(svid.subject(), "spiffe://other.org/ns/a");

    for (member, value) in
        [("x", json!(encode([1; 32]))), ("kty", json!("oct")), ("kid", json!(""))]
    {
        let mut broken = jwk.clone();
        broken[member] = value;
        refused(parse(&broken), Cause::Malformed);
    }
    let grows = json!({ "keys": [jwk] })
        .to_string()
        .replace("\"kid\"", &format!("\"n\":[{}0],\"kid\"", "1e15,".repeat(9000)));
    refused(Bundle::parse(grows.as_bytes()), Cause::Size);
    refused(parse(&json!({ "use": "x509-svid", "x5c": ["AA=="] })), Cause::Malformed);
    refused(parse(&json!({ "use": "jwt-svid" })), Cause::Malformed);
    refused(parse(&json!({ "use": "x509-svid", "x5c": ["AA==", "AA=="] })), Cause::Malformed);
}
