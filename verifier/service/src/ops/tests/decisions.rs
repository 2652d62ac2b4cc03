//! Brokered secrets, approvals and labels, whatever a guest asks for.
//!
//! Data-classification labels, such as `phi`, mark the kinds of data that a sandbox has received, and limit where
//! it may connect.

use std::time::Duration;

use sealroom_audit::record::Grant;
use sealroom_proto::SecretValue;
use sealroom_rules::{Brokering, Protocol, Rules, SecretTerms, Subject};
use serde_json::json;

use super::forgery::{caught, forged, lines, position, with};
use super::scene::{Scene, refused, released};
use crate::access::{GuestConnection, Outcome};
use crate::error::Error;
use crate::ops::DecisionRequest;
use crate::store::TermsChange;

const RULES: &str = "version = 1
egress = [{ host = 'api.test', cleared_for = ['phi'] }, { host = 'other.test' }, { host = 'plain.test', protocol = 'http' }, { host = 'asks.test', action = 'ask', cleared_for = ['phi'] }, { host = '*.wild.test' }]
commands.default = 'ask'";

fn define(scene: &Scene, rules: &str) -> Result<(), Error> {
    scene.define("job", |it| it.rules = Rules::from_toml(rules.as_bytes()).unwrap())
}

fn put(
    scene: &Scene,
    name: &str,
    value: &str,
    broker_for: Option<&str>,
    label: Option<&str>,
) -> Result<u32, Error> {
    let mut given = SecretTerms::default();
    given.brokering = broker_for.map(|it| Brokering::new([it.parse().unwrap()], None));
    given.labels.extend(label.map(|it| it.parse().unwrap()));
    let terms = TermsChange { given, replaces: value == "replaces" };
    let value = SecretValue::new(value.into());
    scene.verifier.put_secret(
        &scene.owner.caller,
        &"job".parse().unwrap(),
        &name.parse().unwrap(),
        &value,
        &terms,
        scene.now,
    )
}

fn scene() -> (Scene, GuestConnection) {
    let scene = Scene::new();
    define(&scene, RULES).unwrap();
    put(&scene, "key", "real", Some("api.test"), None).unwrap();
    let (vm, guest) = scene.claimed();
    scene.issue(&vm, &guest).unwrap();
    (scene, guest)
}

fn request(
    scene: &Scene,
    guest: &GuestConnection,
    to: &str,
    secrets: &[&str],
    wants_svid: bool,
) -> Result<Vec<Vec<u8>>, Error> {
    let subject = Subject::Request {
        protocol: Protocol::Https,
        destination: to.parse().unwrap(),
        method: "GET".into(),
        path: "/patients/alice".into(),
        details: None,
    };
    let decision_request = DecisionRequest {
        subject,
        secrets: secrets.iter().map(|it| it.parse().unwrap()).collect(),
        wants_svid,
    };
    let Outcome::Consent(consent) = scene.verifier.decide(guest, &decision_request, scene.now)?
    else {
        unreachable!()
    };
    Ok(consent.secrets.iter().map(|(_, value)| value.expose().to_vec()).collect())
}

fn command(argument: &str) -> Subject {
    Subject::Command {
        arguments: vec![argument.into()],
        environment: Default::default(),
        directory: String::new(),
        manifest: None,
    }
}

/// `yes`, `no`, or the ID of the approval that waits.
fn run(scene: &Scene, guest: &GuestConnection, argument: &str) -> Result<String, Error> {
    let subject = command(argument);
    Ok(
        match scene.verifier.decide(
            guest,
            &DecisionRequest { subject, secrets: Vec::new(), wants_svid: false },
            scene.now,
        )? {
            Outcome::Consent(_) => "yes".to_owned(),
            Outcome::Declined => "no".to_owned(),
            Outcome::Pending(id) => id,
        },
    )
}

fn approve(scene: &Scene, id: &str, grant: Grant, seconds: Option<u64>) -> Result<(), Error> {
    scene
        .verifier
        .answer_approval(
            &scene.owner.caller,
            id,
            grant,
            seconds.map(Duration::from_secs),
            scene.now,
        )
        .map(drop)
}

#[test]
fn a_brokered_value_leaves_only_for_its_destination_and_after_its_record() {
    let (scene, guest) = scene();
    put(&scene, "key", "rotated", None, None).unwrap();
    put(&scene, "open", "readable", None, None).unwrap();
    let admitted = scene.admit(&guest, &scene.user).unwrap();
    assert_eq!(
        (released(&admitted), admitted.update.brokered.len()),
        (vec!["open=readable".to_owned()], 1)
    );

    assert_eq!(request(&scene, &guest, "api.test", &["key"], false).unwrap(), [b"rotated"]);
    refused(
        request(&scene, &guest, "other.test", &["key"], false),
        Error::Denied,
        "not brokered for this destination",
    );
    refused(request(&scene, &guest, "api.test", &["open"], false), Error::Denied, "not brokered");
    refused(request(&scene, &guest, "evil.test", &[], false), Error::Denied, "no rule");
    refused(request(&scene, &guest, "asks.test", &[], false), Error::Denied, "rules have changed");
    refused(request(&scene, &guest, "api.test", &[], true), Error::Denied, "no token exchange");
    refused(
        request(&scene, &scene.enrol(&scene.vm("job")).unwrap(), "api.test", &["key"], false),
        Error::GuestRefused,
        "nobody has claimed",
    );
    request(&scene, &guest, "alice.wild.test", &[], false).unwrap();
    request(&scene, &guest, "alice.test", &[], false).unwrap_err();
    assert!(!scene.export().contains("alice."));

    refused(
        put(&scene, "key", "x", Some("plain.test:80"), None),
        Error::Invalid,
        "its rule is http",
    );
    refused(put(&scene, "key", "two\nlines", None, None), Error::Invalid, "one line");
    let opaque = RULES.replace("'api.test',", "'api.test', port = 443, protocol = 'tcp',");
    refused(define(&scene, &opaque), Error::Invalid, "its rule is tcp");
    put(&scene, "key", "replaces", None, None).and_then(|_| define(&scene, &opaque)).unwrap();
    refused(
        scene.verifier.select_secret(
            &scene.owner.caller,
            &"job".parse().unwrap(),
            &"key".parse().unwrap(),
            1,
            scene.now,
        ),
        Error::Invalid,
        "its rule is tcp",
    );

    define(&scene, RULES)
        .and_then(|()| put(&scene, "key", "real", Some("api.test"), None))
        .unwrap();
    scene.break_the_log(Some(true));
    refused(request(&scene, &guest, "api.test", &["key"], false), Error::Internal, "");
    scene.break_the_log(None);
}

#[test]
fn the_database_alone_confirms_no_guess_at_a_subject() {
    let (scene, guest) = scene();
    let id = run(&scene, &guest, "alice").unwrap();
    approve(&scene, &id, Grant::Once, None).unwrap();
    let subject = command("alice");
    let record = scene.records().pop().unwrap();
    let opens = |salt: Vec<u8>| {
        Subject::commitment(&salt.try_into().unwrap(), &subject.line()).to_string()
            == record["commitment"]
    };
    let index = record["index"].as_u64().unwrap();
    let verifier = &scene.verifier;
    assert!(opens(
        verifier.store.read(scene.now, |tx| tx.commitments().salt(index, &verifier.vault)).unwrap()
    ));
    assert!(!opens(scene.column("SELECT seed FROM salts").pop().unwrap()));
    let plain = serde_json::to_vec(&(guest.unverified_id(), &subject)).unwrap();
    let guess = sealroom_util::Sha256Digest::of(&plain).to_string();
    assert_ne!(scene.column::<String>("SELECT fingerprint FROM approvals"), [guess]);
}

#[test]
fn an_approval_is_for_one_subject_of_one_sandbox_and_for_its_time() {
    let (mut scene, guest) = scene();
    let (_, neighbour) = scene.claimed();
    let id = run(&scene, &guest, "alice").unwrap();
    assert_eq!(run(&scene, &guest, "alice").unwrap(), id);
    refused(
        scene.verifier.answer_approval(&scene.user.caller, &id, Grant::Once, None, scene.now),
        Error::Denied,
        "may not",
    );
    approve(&scene, &id, Grant::Once, None).unwrap();
    assert!(
        [run(&scene, &neighbour, "alice"), run(&scene, &guest, "bob")]
            .into_iter()
            .all(|it| it.unwrap().len() == 16)
    );
    assert_eq!(run(&scene, &guest, "alice").unwrap(), "yes");
    refused(approve(&scene, &id, Grant::Once, None), Error::NotFound, "no approval");

    approve(&scene, &run(&scene, &guest, "alice").unwrap(), Grant::Standing, Some(60)).unwrap();
    scene.wait(59);
    assert_eq!([(); 2].map(|()| run(&scene, &guest, "alice").unwrap()), ["yes"; 2]);
    scene.wait(1);
    approve(&scene, &run(&scene, &guest, "alice").unwrap(), Grant::Denied, None).unwrap();
    assert_eq!(run(&scene, &guest, "alice").unwrap(), "no");

    (1..64).for_each(|number| drop(run(&scene, &guest, &number.to_string()).unwrap()));
    refused(run(&scene, &guest, "one more"), Error::Denied, "at most 64 approvals");
    assert!(
        scene
            .column::<Vec<u8>>("SELECT subject FROM approvals")
            .iter()
            .all(|it| !it.escape_ascii().to_string().contains("arguments"))
    );
}

#[test]
fn a_labelled_secret_narrows_its_sandbox_for_good() {
    let (scene, guest) = scene();
    request(&scene, &guest, "other.test", &[], false).unwrap();
    put(&scene, "key", "x", None, Some("phi")).unwrap();
    refused(request(&scene, &guest, "api.test", &["key"], false), Error::Denied, "has new labels");
    assert_eq!(scene.admit(&guest, &scene.user).unwrap().update.labels.len(), 1);
    put(&scene, "key", "replaces", None, None)
        .and_then(|_| scene.admit(&guest, &scene.user))
        .unwrap();
    refused(request(&scene, &guest, "other.test", &[], false), Error::Denied, "and its labels");
    request(&scene, &guest, "api.test", &[], false).unwrap();
    let many = (0..32).map(|number| number.to_string().parse().unwrap()).collect();
    refused(scene.verifier.take_labels(&guest, many, scene.now), Error::Denied, "at most 32");
}

#[test]
fn a_webhooks_consent_holds_only_for_the_version_under_which_it_was_asked() {
    let (scene, guest) = scene();
    define(&scene, "version = 1\nwebhook = 'https://hook.test/'\ncommands.default = 'webhook'")
        .unwrap();
    let verifier = &scene.verifier;
    let subject = command("ls");
    let consent = |versions_ago: Option<u32>| {
        verifier.store.read(scene.now, |tx| {
            let guest = verifier.claimed(tx, &guest)?;
            let webhook_version = versions_ago.map(|count| guest.workload().version - count);
            let outcome =
                guest.authorise_subject(tx, &verifier.vault, &subject, webhook_version)?;
            Ok::<_, Error>(matches!(outcome, Outcome::Consent(_)))
        })
    };
    assert!(consent(Some(0)).unwrap());
    for earlier in [Some(1), None] {
        refused(consent(earlier), Error::Denied, "changed while its webhook was asked");
    }
}

#[test]
fn the_replay_catches_consent_that_was_not_due() {
    let (scene, guest) = scene();
    put(&scene, "records", "x", None, Some("phi"))
        .and_then(|_| scene.admit(&guest, &scene.user))
        .unwrap();
    request(&scene, &guest, "api.test", &["key"], false).unwrap();
    approve(&scene, &run(&scene, &guest, "ls").unwrap(), Grant::Once, None)
        .and_then(|()| run(&scene, &guest, "ls"))
        .unwrap();
    let honest = lines(&scene.export());
    let user = honest[position(&honest, "claimed")]["by"].clone();
    for (event, change, cause) in [
        (
            "permitted",
            json!({ "destination": "other.test:443" }),
            "not brokered for that destination",
        ),
        ("permitted", json!({ "destination": "other.test:443", "released": [] }), "no rule let"),
        ("permitted", json!({ "destination": "asks.test:443", "released": [] }), "no rule let"),
        ("permitted", json!({ "destination": null, "released": [] }), "no rule let"),
        ("permitted", json!({ "basis": "webhook" }), "had no webhook"),
        (
            "admitted",
            json!({ "released": [{ "secret": "key", "version": 1 }] }),
            "gives a brokered secret",
        ),
        ("labelled", json!({ "labels": [] }), "did not take the labels"),
        ("answered", json!({ "grant": "denied" }), "no approval was in force"),
        ("answered", json!({ "commitment": "0".repeat(64) }), "no approval was in force"),
        ("answered", json!({ "until": scene.now }), "no approval was in force"),
        ("answered", json!({ "by": user }), "only an administrator"),
    ] {
        let mut changed = honest.clone();
        let at = position(&honest, event);
        changed[at] = with(honest[at].clone(), change);
        caught(scene.audit(forged(&scene, changed), &[]), cause);
    }
    caught(
        scene.audit(forged(&scene, [&honest[..], &honest[honest.len() - 1..]].concat()), &[]),
        "no approval was in force",
    );
}

#[test]
fn the_replay_holds_a_request_to_its_strictest_rule_and_to_the_labels() {
    let (scene, guest) = scene();
    request(&scene, &guest, "api.test", &["key"], false).unwrap();
    let ruled = |narrowing: &str| {
        let rules = format!(
            "version = 1\negress = [{{ host = 'api.test' }}, {{ host = 'api.test', action = 'ask'{narrowing} }}]"
        );
        let rules = Rules::from_toml(rules.as_bytes()).unwrap();
        scene.forgery().set("workload_defined", "/definition/rules", rules)
    };
    ruled("").assert_caught("no rule let");
    ruled(", paths = ['/pay']").passes();
    ruled(", methods = ['POST']").passes();

    let labelled = json!({ "event": "labelled", "labels": ["phi"] });
    let labelled = with(scene.last("identity_issued"), labelled);
    scene.forgery().after("identity_issued", labelled.clone()).passes();
    ruled(", paths = ['/pay']").after("identity_issued", labelled).assert_caught("no rule let");
    let of_secret = scene.forgery().set("secret_stored", "/terms/labels", ["phi"]);
    of_secret.assert_caught("did not take the labels");
}
