//! Agent cards of A2A (Agent2Agent), and agent descriptions of ANP (Agent Network Protocol).
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

#[allow(dead_code, reason = "the tests of its own crate use the rest")]
#[path = "../../credentials/tests/credentials/scene.rs"]
mod scene;

use sealroom_agents::a2a::{Card, EXTENSION};
use sealroom_agents::anp;
use sealroom_credentials::{Cause, HolderError};
use serde_json::{Value, json};

use crate::scene::{Scene, refused};

fn sign(scene: &Scene, card: &Value) -> Result<Card, HolderError> {
    let credential = scene.verify(scene.issue(0).jwt).unwrap().skip_status();
    Card::sign(
        card.to_string().as_bytes(),
        &credential.credential().credential_subject,
        &scene.holder,
    )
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
    let signed = card.as_json();
    let host = scene.issue(0).spiffe_id.sandbox.host_name();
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
