//! Verifiable Credentials in their three forms (JWT, COSE and JSON), status lists, DID documents,
//! bundles and JWT SVIDs.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use sealroom_credentials::did::{Document, url_of};
use sealroom_credentials::spiffe::{Bundle, JwtSvid};
use sealroom_credentials::vc::{Form, Signed, StatusUnknown};
use sealroom_credentials::{Issued, json};
use sealroom_identity::SpiffeId;

use crate::borrowed::issuer::{Scene, altered};
use crate::{Target, split_selector, with_selector};

struct Domain {
    scene: Scene,
    issued: Issued,
    genuine: StatusUnknown,
    list: String,
    svid: String,
    bundle: Bundle,
}

static DOMAIN: LazyLock<Domain> = LazyLock::new(|| {
    let scene = Scene::new();
    let issued = scene.issue(0);
    let list = scene.issuer().status_list(0, &[], Form::Jwt).unwrap();
    Domain {
        genuine: scene.verify(&issued.jwt).unwrap(),
        list: String::from_utf8(list).unwrap(),
        svid: scene.issuer().jwt_svid(&scene.grant(), &["db".into()]).unwrap(),
        bundle: Bundle::of(&[&scene.keys], 1, true),
        issued,
        scene,
    }
});

fn read(kind: u8, bytes: &[u8]) -> Option<()> {
    let Domain { scene, issued, genuine, list, svid, bundle } = &*DOMAIN;
    // The issuer signs the input, so that it also reaches the code behind the signature check.
    let signed = |key, token| {
        let payload = json::parse(bytes).ok()?;
        Some(scene.forge(key, token, |_, old| *old = payload))
    };
    match kind {
        0 => {
            drop(Signed::read(bytes).ok()?.verify_presented(&scene.anchor, "a", "b", scene.now));
            let verified = scene.verify(bytes).ok()?.skip_status();
            assert_eq!(verified.credential(), genuine.clone().skip_status().credential());
        }
        1 => drop(
            scene
                .verify(signed("credentials", &issued.jwt)?)
                .ok()?
                .check_status(list.as_bytes())
                .ok()?,
        ),
        2 => drop(genuine.clone().check_status(signed("credentials", list)?.as_bytes()).ok()?),
        3 => {
            let bundles = BTreeMap::from([(scene.anchor.domain.clone(), bundle.clone())]);
            JwtSvid::verify(&signed("svid_jwt", svid)?, &bundles, "db", scene.now).ok()?;
        }
        4 => drop(Bundle::parse(bytes).ok()?.to_json()),
        5 => drop(Document::parse(bytes, &issued.did_wba).ok()?),
        6 => drop(
            sealroom_agents::a2a::Card::sign(
                bytes,
                &genuine.clone().skip_status().credential().credential_subject,
                &scene.holder,
            )
            .ok()?,
        ),
        _ => assert!(!url_of(str::from_utf8(bytes).ok()?).ok()?.contains(['@', '?', '#'])),
    }
    Some(())
}

fn payload(token: &str) -> String {
    let mut text = String::new();
    altered(token, |_, payload| text = payload.to_string());
    text
}

pub(crate) const CREDENTIALS: Target = Target {
    name: "credentials",
    run: |input| {
        let (kind, bytes) = split_selector(input, 8);
        read(kind, bytes).is_some()
    },
    seeds: || {
        let Domain { scene, issued, list, svid, bundle, .. } = &*DOMAIN;
        let id: &SpiffeId = &issued.spiffe_id;
        let card = r#"{"name":"a","description":"b","version":"1","capabilities":{},"skills":[{"id":"c"}],
            "supportedInterfaces":[{"url":"http://a.test/","protocolBinding":"JSONRPC","protocolVersion":"1.0"}]}"#;
        vec![
            with_selector(0, &issued.jwt),
            with_selector(0, &issued.cose),
            with_selector(0, &issued.json),
            with_selector(1, payload(&issued.jwt)),
            with_selector(2, payload(list)),
            with_selector(3, payload(svid)),
            with_selector(4, bundle.to_json()),
            with_selector(5, scene.holder.document(&scene.host, id, true, scene.now).unwrap()),
            with_selector(6, card),
            with_selector(7, &issued.did_wba),
        ]
    },
};
