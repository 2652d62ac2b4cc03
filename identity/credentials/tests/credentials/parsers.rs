use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::Index;
use sealroom_credentials::did::{Document, url_of};
use sealroom_credentials::spiffe::Bundle;
use sealroom_credentials::vc::Signed;
use sealroom_credentials::{HandshakeClaims, Issued, json};
use serde_json::Value;

use crate::scene::Scene;

static ISSUED: LazyLock<(Scene, Issued)> = LazyLock::new(|| {
    let scene = Scene::new();
    let issued = scene.issue(0);
    (scene, issued)
});

fn any_json() -> impl Strategy<Value = Value> {
    let names = "proof|proofValue|type|keys|use|x5c|id|@context|issuer|.{0,3}";
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        names.prop_map(Value::from)
    ];
    scalar.prop_recursive(5, 40, 6, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((names, inner), 0..6).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #[test]
    fn a_changed_byte_never_changes_what_a_credential_says(form in 0..3_usize, position: Index, flip in 1..=255_u8) {
        let (scene, issued) = &*ISSUED;
        let mut bytes = [issued.jwt.as_bytes(), &issued.cose, issued.json.as_bytes()][form].to_vec();
        let genuine = scene.verify(&bytes).unwrap().skip_status();
        *position.get_mut(&mut bytes) ^= flip;
        if let Ok(changed) = scene.verify(&bytes) {
            let changed = changed.skip_status();
            prop_assert_eq!(changed.credential(), genuine.credential());
        }
    }

    #[test]
    fn any_json_is_read_as_written_and_proves_nothing(value in any_json()) {
        let (scene, issued) = &*ISSUED;
        let bytes = value.to_string().into_bytes();
        prop_assert_eq!(json::parse(&bytes).unwrap(), value);
        prop_assert!(scene.verify(&bytes).is_err());
        prop_assert!(Signed::read(&bytes).and_then(|it| it.verify_presented(&scene.anchor, "a", "b", scene.now)).is_err());
        prop_assert!(Document::parse(&bytes, &issued.did_wba).is_err());
        prop_assert!(HandshakeClaims::parse(&bytes).is_err());
        prop_assert!(Bundle::parse(&bytes).ok().is_none_or(|bundle| bundle.x509_roots().is_empty()));
    }

    #[test]
    fn no_did_adds_a_user_a_query_or_a_way_up(rest in "([a.:/@?#1]|%3A|é){0,12}") {
        if let Ok(url) = url_of(&format!("did:wba:{rest}")) {
            prop_assert!(!url.contains(['@', '?', '#']) && !url.contains("/../"), "{}", url);
        }
    }
}
