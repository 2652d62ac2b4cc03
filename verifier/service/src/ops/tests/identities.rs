//! Who gets an identity, what it says, and when it is withdrawn.

use std::time::Duration;

use sealroom_credentials::spiffe::JwtSvid;
use sealroom_credentials::vc::Form;
use sealroom_credentials::{Cause, did};
use sealroom_identity::{PrivateKey, Role};
use sealroom_util::{Measurement, Sha256Digest};
use serde_json::Value;

use super::scene::{Scene, refused};
use crate::error::Error;
use crate::store::Definition;

fn with_audience() -> Scene {
    let scene = Scene::new();
    scene.define("job", |it| it.identity.audiences = ["db".into(), "queue".into()].into()).unwrap();
    scene
}

#[test]
fn an_unclaimed_guest_gets_nothing() {
    let scene = with_audience();
    let vm = scene.vm("job");
    for guest in [scene.connect(&vm).unwrap(), scene.enrol(&vm).unwrap()] {
        refused(scene.issue(&vm, &guest), Error::GuestRefused, "nobody has claimed");
        refused(scene.token(&guest, &["db"]), Error::GuestRefused, "nobody has claimed");
    }
    let export = scene.verifier.export_identity(&scene.owner.caller, vm.id(), scene.now);
    refused(export, Error::NotFound, "nobody has claimed");
    assert!(!scene.events().contains(&"identity_issued".to_owned()));
}

#[test]
fn a_credential_states_its_appraisal_and_its_record() {
    let mut scene = Scene::new();
    let (vm, guest) = scene.claimed();
    let attested_at = scene.now;
    scene.wait(100);
    let (issued, _) = scene.issue(&vm, &guest).unwrap();
    assert_eq!(issued.until, attested_at.plus(Duration::from_secs(900)));
    assert_eq!(
        issued.spiffe_id.to_string(),
        format!("spiffe://example.org/workload/job/sandbox/{}", vm.id())
    );

    let subject = scene.check(&issued).unwrap().credential().credential_subject.clone();
    assert_eq!((subject.id, &subject.attester_key), (vm.holder.key().did(), vm.key.public()));
    assert_eq!(
        (subject.launch_digest, subject.simulated),
        (Measurement::from_bytes(vm.launch.measurement), true)
    );
    let workload =
        scene.verifier.workload(&scene.owner.caller, &subject.workload, None, scene.now).unwrap();
    let policy = workload.policy(&scene.verifier.anchor).unwrap().to_toml();
    assert_eq!(subject.policy_hash, Sha256Digest::of(policy.as_bytes()));

    let query = format!("SELECT record FROM audit WHERE sequence = {}", subject.audit_record);
    let record: Value = serde_json::from_str(&scene.column::<String>(&query)[0]).unwrap();
    assert_eq!(
        [&record["event"], &record["appraisal"]["sandbox"], &record["did_key"]],
        ["identity_issued", &vm.id().to_string(), &issued.did_key]
    );
}

#[test]
fn nothing_is_issued_without_its_record() {
    let scene = with_audience();
    let (vm, guest) = scene.claimed();
    scene.issue(&vm, &guest).unwrap();
    scene.break_the_log(Some(false));
    refused(scene.issue(&vm, &guest), Error::Internal, "fault");
    refused(scene.token(&guest, &["db"]), Error::Internal, "fault");
}

#[test]
fn old_evidence_must_be_renewed() {
    let mut scene = with_audience();
    let (vm, guest) = scene.claimed();
    scene.wait(451);
    assert!(matches!(scene.issue(&vm, &guest), Err(Error::Stale)));
    assert!(matches!(scene.token(&guest, &["db"]), Err(Error::Stale)));
    scene.issue(&vm, &scene.connect(&vm).unwrap()).unwrap();
}

#[test]
fn keys_keep_their_roles() {
    let scene = Scene::new();
    let (vm, guest) = scene.claimed();
    let (other, _) = scene.claimed();
    let issue = |key: &PrivateKey, document| {
        scene.verifier.issue_identity(&guest, key.public(), document, scene.now)
    };
    let key = PrivateKey::generate().unwrap();
    refused(issue(&vm.key, scene.did_document(&vm)), Error::Invalid, "cannot be an SVID's");
    refused(issue(&key, scene.did_document(&other)), Error::Invalid, "DID document");

    let (identity, bundles) = issue(&key, scene.did_document(&vm)).unwrap();
    let svid = &identity.issued.svid;
    let root = &bundles[&scene.verifier.anchor.domain].x509_roots()[0];
    for role in [Role::Client, Role::Attester, Role::Verifier] {
        assert!(scene.verifier.anchor.check(&[svid], role).is_err());
        assert!(scene.verifier.anchor.check(&[svid, root], role).is_err());
    }
}

#[test]
fn tokens_name_only_listed_audiences() {
    let scene = with_audience();
    let (vm, guest) = scene.claimed();
    // The reason is recorded, so it is the same whatever was asked for.
    let [bank, other] =
        ["bank", "other"].map(|it| scene.token(&guest, &["db", it]).unwrap_err().to_string());
    assert!(bank == other && bank.contains("only those that workload job lists"), "{bank}");
    refused(scene.token(&guest, &[]), Error::Denied, "at least one");
    refused(scene.token(&guest, &["db", "db", "db"]), Error::Denied, "only those");
    assert!(!scene.events().contains(&"token_issued".to_owned()));

    let (issued, bundles) = scene.issue(&vm, &guest).unwrap();
    let token = scene.token(&guest, &["db"]).unwrap();
    assert_eq!(scene.events().last().unwrap(), "token_issued");
    let svid = JwtSvid::verify(&token, &bundles, "db", scene.now).unwrap();
    assert_eq!(svid.subject(), issued.spiffe_id.to_string());
    assert_eq!(svid.claims()["iss"], scene.verifier.oidc_discovery()["issuer"]);
    assert_eq!(svid.claims()["simulated"], true);

    (1..64).for_each(|_| drop(scene.token(&guest, &["db"]).unwrap()));
    refused(scene.token(&guest, &["db"]), Error::Denied, "wait for its renewal");
    scene.issue(&vm, &guest).unwrap();
    scene.token(&guest, &["db"]).unwrap();
}

#[test]
fn a_kill_withdraws_every_credential_of_that_sandbox_alone() {
    let scene = Scene::new();
    let [(vm, guest), (spared_vm, spared)] = [scene.claimed(), scene.claimed()];
    let [first, second] = [(); 2].map(|()| scene.issue(&vm, &guest).unwrap().0);
    let spared = scene.issue(&spared_vm, &spared).unwrap().0;
    let resolve = |key: &str| scene.verifier.sandbox_document(vm.id(), key, scene.now);
    let key = second.did_wba.rsplit(':').next().unwrap();
    did::Document::parse(resolve(key).unwrap().as_bytes(), &second.did_wba).unwrap();
    refused(resolve("e1_other"), Error::NotFound, "no running sandbox");

    scene.revoke(&vm).unwrap();
    assert_eq!(
        [&first, &second, &spared].map(|it| scene.check(it).err()),
        [Some(Cause::Revoked), Some(Cause::Revoked), None]
    );
    refused(scene.issue(&vm, &guest), Error::GuestRefused, "killed");
    refused(scene.verifier.confirm(&guest, scene.now), Error::GuestRefused, "killed");
    refused(resolve(key), Error::NotFound, "no running sandbox");
    refused(
        scene.verifier.export_identity(&scene.owner.caller, vm.id(), scene.now),
        Error::NotFound,
        "killed",
    );
}

#[test]
fn a_tightened_policy_withdraws_what_it_would_not_have_issued() {
    let tightenings: [fn(&mut Definition); 2] = [
        |it| it.clients.clear(),
        |it| {
            it.policy =
                Some(format!("version = 1\n[platform]\nchip_id = [\"{}\"]", "ab".repeat(64)))
        },
    ];
    for tighten in tightenings {
        let scene = Scene::new();
        let (vm, guest) = scene.claimed();
        let (issued, _) = scene.issue(&vm, &guest).unwrap();
        scene.define("job", |it| it.measurements.push(Measurement::from_bytes([9; 48]))).unwrap();
        scene.check(&issued).unwrap();

        scene.define("job", tighten).unwrap();
        assert_eq!(scene.check(&issued).err(), Some(Cause::Revoked));
        assert_eq!(scene.events().last().unwrap(), "credentials_withdrawn");
        refused(scene.issue(&vm, &guest), Error::GuestRefused, "");
        scene.define("job", |_| {}).unwrap();
        assert_eq!(scene.check(&issued).err(), Some(Cause::Revoked), "and for good");
    }
}

#[test]
fn only_those_who_may_see_a_sandbox_get_its_identity_and_only_while_it_lasts() {
    let mut scene = Scene::new();
    let (vm, guest) = scene.claimed();
    scene.issue(&vm, &guest).unwrap();
    let outsider = scene.client("outsider");
    refused(
        scene.verifier.export_identity(&outsider.caller, vm.id(), scene.now),
        Error::Denied,
        "may not see",
    );
    scene.verifier.export_identity(&scene.user.caller, vm.id(), scene.now).unwrap();
    scene.wait(900);
    refused(
        scene.verifier.export_identity(&scene.user.caller, vm.id(), scene.now),
        Error::NotFound,
        "not attested",
    );
}

#[test]
fn rules_have_limits_and_set_the_pace_of_renewal() {
    let scene = Scene::new();
    for seconds in [14, 3601] {
        refused(
            scene.define("job", |it| it.identity.lifetime_seconds = seconds),
            Error::Invalid,
            "15 to 3600",
        );
    }
    for audiences in [
        vec![String::new()],
        vec!["a\nb".into()],
        vec!["a".repeat(257)],
        (0..33).map(|it| it.to_string()).collect(),
    ] {
        refused(
            scene.define("job", |it| it.identity.audiences.extend(audiences)),
            Error::Invalid,
            "audiences",
        );
    }
    for (lifetime, pace) in [(30, 10), (3600, 300)] {
        scene.define("job", |it| it.identity.lifetime_seconds = lifetime).unwrap();
        let guest = scene.connect(&scene.vm("job")).unwrap();
        assert_eq!(scene.verifier.enrol(&guest, scene.now).unwrap().renew_after.as_secs(), pace);
    }
    for list in [1, u64::MAX] {
        refused(
            scene.verifier.status_list(list, Form::Jwt, scene.now),
            Error::NotFound,
            "no status list",
        );
    }
}
