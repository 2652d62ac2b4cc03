//! The audit checker catches a wrong decision, though the owner signed it.

use sealroom_audit::export;
use sealroom_audit::merkle::Hash;
use sealroom_audit::record::Bytes;
use sealroom_identity::{PrivateKey, Role};
use serde_json::json;

use super::forgery::{caught, forged, lines, position, with};
use super::replay::story;
use super::scene::{Scene, Vm};

#[test]
fn a_wrong_decision_is_caught_though_the_owner_signed_it() {
    let scene = story();
    let honest = lines(&scene.export());
    scene.audit(forged(&scene, honest.clone()), &[]).unwrap();
    let of = |event: &str, pointer: &str| {
        honest[position(&honest, event)].pointer(pointer).unwrap().clone()
    };
    let owner = of("secret_stored", "/by");
    let user = of("claimed", "/by");
    let outsider = json!(Hash::of(b""));
    let far = json!("2200-01-01T00:00:00Z");
    let unfit = of("guest_refused", "/appraisal");
    for (event, pointer, value, cause) in [
        ("founded", "/simulated", json!(false), "disagrees with the anchor"),
        ("claimed", "/evidence_kind", json!("bring-up"), "evidence kind simulated, found bring-up"),
        ("founded", "/event", json!("keys_renewed"), "the `founded` event"),
        ("founded", "/epoch", json!("0000000000000000"), "not the log's latest"),
        ("founded", "/verifier_key", of("claimed", "/attester_key"), "for another receiver"),
        ("founded", "/version", json!(2), "a newer sealroom"),
        ("revoked", "/event", json!("invented"), "a newer sealroom"),
        ("client_issued", "/certificates/0", json!("AA=="), "X.509"),
        ("workload_defined", "/by", user.clone(), "another role"),
        ("workload_defined", "/workload_version", json!(2), "does not follow"),
        ("secret_stored", "/by", user.clone(), "another role"),
        ("secret_stored", "/by/key", outsider.clone(), "never issued"),
        ("secret_stored", "/by/client", json!("user"), "never issued"),
        ("secret_stored", "/at", far.clone(), "is valid from"),
        ("secret_stored", "/current", json!(2), "did not hold in that version"),
        ("client_revoked", "/by", user, "another role"),
        ("enrolled", "/appraisal/rules", json!(3), "rules of version 1 to 2"),
        ("enrolled", "/appraisal/returning", json!(true), "records that are lost"),
        ("enrolled", "/event", json!("renewed"), "never enrolled"),
        ("renewed", "/event", json!("enrolled"), "had enrolled before"),
        ("claimed", "/until", json!(scene.now), "had expired"),
        ("claimed", "/by", owner.clone(), "not signed by"),
        ("claimed", "/workload", json!("other"), "another workload"),
        ("claimed", "/attester_key", of("founded", "/verifier_key"), "another key"),
        ("claimed", "/sandbox", unfit["sandbox"].clone(), "never enrolled"),
        ("admitted", "/by", owner, "not the sandbox's claimant"),
        ("admitted", "/by/key", outsider, "never issued"),
        ("admitted", "/appraisal", unfit.clone(), "fails the checks measurement"),
        ("admitted", "/appraisal/sandbox", unfit["sandbox"].clone(), "of another sandbox"),
        (
            "admitted",
            "/appraisal/binding",
            of("renewed", "/appraisal/binding"),
            "fails the checks report_data",
        ),
        ("admitted", "/appraisal/binding", json!("AA=="), "not that of a guest's handshake"),
        ("admitted", "/appraisal/claims", json!(""), "other claims"),
        ("admitted", "/appraisal/endorsements", json!([]), "fails the checks"),
        ("admitted", "/appraisal/attested_at", json!("2000-01-01"), "too old"),
        ("refreshed", "/released/0/secret", json!("other"), "did not hold"),
        ("identity_issued", "/until", far.clone(), "for longer"),
        ("token_issued", "/until", far, "for longer"),
        ("token_issued", "/audiences/0", json!("other"), "does not list"),
        ("peer_admitted", "/peer_key", of("founded", "/verifier_key"), "expected"),
        (
            "peer_admitted",
            "/peer",
            json!(of("peer_admitted", "/peer").as_str().unwrap().replace("job", "other")),
            "another peer's",
        ),
        ("guest_refused", "/failed", json!(["debug"]), "other checks fail"),
    ] {
        let mut lines = honest.clone();
        let at = position(&honest, event);
        *lines[at].pointer_mut(pointer).unwrap() = value;
        caught(scene.audit(forged(&scene, lines), &[]), cause);
    }

    let defined = position(&honest, "secret_stored") - 1;
    for (pointer, value, cause) in [
        ("/definition/measurements/0", json!("22".repeat(48)), "its policy is not the workload's"),
        (
            "/definition/policy",
            json!("version = 1\nfirmware.tcb_floor = 'skip'"),
            "its policy is not the workload's",
        ),
        ("/definition/clients", json!([]), "may not use the workload"),
        ("/definition/identity/peers", json!([]), "listed as a peer"),
    ] {
        let mut lines = honest.clone();
        *lines[defined].pointer_mut(pointer).unwrap() = value;
        caught(scene.audit(forged(&scene, lines), &[]), cause);
    }

    let mut lines = honest.clone();
    let mut weaker = scene
        .verifier
        .workload(&scene.owner.caller, &"job".parse().unwrap(), None, scene.now)
        .unwrap();
    weaker.definition.policy = Some(
        "version = 1\nfirmware.tcb_floor = [{ cpu = 'Genoa', snp = 0, microcode = 0 }]".into(),
    );
    let weaker = weaker.policy(&scene.verifier.anchor).unwrap().to_toml();
    let at = position(&honest, "admitted");
    lines[at]["appraisal"]["policy"] = json!(Hash::of(weaker.as_bytes()));
    lines.insert(at, export::attachment(weaker.into()).parse().unwrap());
    caught(scene.audit(forged(&scene, lines), &[]), "its policy is not the workload's");

    let record = |event| honest[position(&honest, event)].clone();
    let restored = json!({ "version": 1, "at": scene.now, "simulated": true, "event": "restored", "epoch": "0000000000000000", "backup_at": scene.now });
    let mut without_user = honest[defined].clone();
    without_user["workload_version"] = json!(3);
    without_user["definition"]["clients"] = json!([]);
    let mut late = record("renewed");
    late["at"] = json!(scene.now.plus(std::time::Duration::from_secs(601)));
    for (before, inserted, cause) in [
        ("claimed", record("admitted"), "nobody had claimed"),
        ("claimed", record("revoked"), "already claimed or killed"),
        ("claimed", late, "nobody claimed its sandbox in time"),
        ("claimed", restored.clone(), "before an unconfirmed restore"),
        ("admitted", record("claimed"), "already claimed or killed"),
        ("admitted", record("revoked"), "was killed"),
        ("admitted", restored, "was killed"),
        ("claimed", record("client_revoked"), "was revoked"),
        ("refreshed", record("client_revoked"), "was killed"),
        ("admitted", record("client_issued"), "already has a certificate"),
        ("admitted", without_user, "could no longer use"),
        ("admitted", honest.last().unwrap().clone(), "no cause to refuse"),
    ] {
        let mut lines = honest.clone();
        lines.insert(position(&honest, before), inserted);
        caught(scene.audit(forged(&scene, lines), &[]), cause);
    }
}

#[test]
fn only_its_claimant_or_an_administrator_changes_a_sandbox_and_only_while_it_lives() {
    let scene = Scene::new();
    let outsider = scene.client("outsider");
    let (vm, guest) = scene.claimed();
    scene.enrol(&vm).unwrap();
    let claim = scene.last("claimed");
    let end = scene.last("claimed")["until"].clone();
    for event in ["revoked", "extended"] {
        let change = with(claim.clone(), json!({ "event": event }));
        scene.forgery().then(change.clone()).passes();
        let by_outsider = with(change, json!({ "by": outsider.caller.actor() }));
        scene.forgery().then(by_outsider).assert_caught("may not change that sandbox");
    }
    let late = with(claim.clone(), json!({ "event": "extended", "at": end }));
    scene.forgery().then(late).assert_caught("had expired");
    let shortened = with(claim, json!({ "event": "extended", "until": scene.now }));
    scene.forgery().after("claimed", shortened).assert_caught("had expired");

    scene.verifier.finish(&guest, scene.now).unwrap();
    scene.forgery().then(scene.last("renewed")).assert_caught("was killed");
}

#[test]
fn an_unclaimed_guest_may_be_refused_only_after_its_ten_minutes() {
    let scene = Scene::new();
    scene.enrol(&scene.vm("job")).unwrap();
    let refused_after = |seconds| {
        let at = scene.now.plus(std::time::Duration::from_secs(seconds));
        let refusal = json!({ "event": "guest_refused", "at": at, "reason": "", "failed": [] });
        scene.forgery().then(with(scene.last("enrolled"), refusal))
    };
    refused_after(600).assert_caught("no cause to refuse");
    refused_after(601).passes();
}

#[test]
fn a_sandbox_keeps_its_key_and_its_workload() {
    let scene = Scene::new();
    scene.define("other", |_| {}).unwrap();
    let (vm, _) = scene.claimed();
    let mut moved = vm.clone();
    moved.launch.host_data = scene.vm("other").launch.host_data;
    for impostor in [Vm { key: PrivateKey::generate().unwrap(), ..vm }, moved] {
        assert!(scene.enrol(&impostor).is_err());
        scene.forgery().set("guest_refused", "/event", "renewed").assert_caught("another attester");
    }
}

#[test]
fn a_revocation_ends_each_sandbox_that_its_certificate_entered() {
    let scene = Scene::new();
    let second = scene.client("user");
    let (vm, guest) = scene.claimed();
    scene.admit(&guest, &second).and_then(|_| scene.enrol(&vm)).unwrap();
    let parties = json!({ "by": scene.owner.caller.actor(), "holder": second.caller.actor() });
    let revocation = scene.made_up("client_revoked", parties);
    let revoked = || scene.forgery().after("admitted", revocation.clone());
    revoked().assert_caught("was killed");
    revoked().without("admitted").passes();
    revoked().set("client_revoked", "/holder/key", Hash::of(b"")).assert_caught("was never issued");
}

#[test]
fn after_a_restore_nothing_is_claimed_until_a_new_administrator_confirms() {
    let scene = Scene::new();
    let new = scene.client_as("owner", Role::Administrator);
    let new_client = scene.client("user");
    let vm = scene.vm("job");
    scene.enrol(&vm).and_then(|_| scene.claim(&new, vm.claim())).unwrap();
    let backup = json!({ "epoch": scene.checkpoint().epoch(), "backup_at": scene.now });
    let restored =
        || scene.forgery().after("workload_defined", scene.made_up("restored", backup.clone()));
    let confirmed = |client: &super::scene::Client| {
        let by = json!({ "by": client.caller.actor() });
        restored().after("enrolled", scene.made_up("restore_confirmed", by))
    };
    restored().assert_caught("a restore is not confirmed yet");
    confirmed(&scene.owner).assert_caught("before an unconfirmed restore");
    confirmed(&new_client).assert_caught("another role");
    confirmed(&new).passes();
}

#[test]
fn a_second_cause_to_end_a_sandbox_does_not_undo_the_first() {
    let scene = Scene::new();
    let (vm, _) = scene.claimed();
    scene.enrol(&vm).and_then(|_| scene.revoke(&vm)).unwrap();
    let parties = json!({ "by": scene.owner.caller.actor(), "holder": scene.user.caller.actor() });
    let backup = json!({ "epoch": scene.checkpoint().epoch(), "backup_at": scene.now });
    for second in [scene.made_up("client_revoked", parties), scene.made_up("restored", backup)] {
        scene.forgery().then(second).then(scene.last("renewed")).assert_caught("was killed");
    }
}

#[test]
fn a_secret_needs_its_workload_and_a_definition_its_reference_values() {
    let scene = Scene::new();
    scene.put("job", "key", "value").unwrap();
    scene.admit(&scene.claimed().1, &scene.user).unwrap();
    scene.forgery().set("secret_stored", "/workload", "other").assert_caught("does not exist");
    let deletion = json!({ "event": "secret_deleted", "current": null, "destroyed": [1] });
    let deletion = with(scene.last("secret_stored"), deletion);
    scene.forgery().after("secret_stored", deletion).assert_caught("did not hold");

    let citing =
        || scene.forgery().set("workload_defined", "/reference_values", Hash::of(b"values"));
    citing().assert_caught("is missing");
    citing().after("client_issued", export::attachment(b"values".into()).parse().unwrap()).passes();
}

#[test]
fn a_token_is_for_a_listed_audience_or_that_of_an_exchange() {
    let scene = Scene::new();
    let rules = b"version = 1\n[[egress]]\nhost = 'api.test'
        token_exchange = { endpoint = 'sts.test', svid_audience = 'sts' }";
    let rules = sealroom_rules::Rules::from_toml(rules).unwrap();
    scene
        .define("job", |it| {
            it.rules = rules;
            it.identity.audiences = ["db".into()].into();
        })
        .unwrap();
    let (vm, guest) = scene.claimed();
    scene.issue(&vm, &guest).and_then(|_| scene.token(&guest, &["db"])).unwrap();
    let token_for = |audience| scene.forgery().set("token_issued", "/audiences/0", audience);
    token_for("sts").passes();
    token_for("other").assert_caught("does not list");
}

#[test]
fn a_peer_is_of_a_federated_domain_and_cleared_for_the_labels() {
    let scene = Scene::new();
    let lab = Scene::of_domain("lab.test");
    scene.define("job", |it| it.identity.peers = ["job".parse().unwrap()].into()).unwrap();
    let (own, guest) = scene.claimed();
    let (theirs, their_link) = lab.claimed();
    let credential = scene.issue(&own, &guest).unwrap().0.cose;
    scene.verifier.admit_peer(&guest, own.key.public(), &credential, scene.now).map(drop).unwrap();
    let labelled = json!({ "event": "labelled", "labels": ["phi"] });
    let labelled = with(scene.last("identity_issued"), labelled);
    scene.forgery().after("identity_issued", labelled).assert_caught("[[peer]]");

    let credential = Bytes(lab.issue(&theirs, &their_link).unwrap().0.cose);
    let peer =
        scene.last("peer_admitted")["peer"].as_str().unwrap().replace("example.org", "lab.test");
    let abroad = || {
        (scene.forgery().set("workload_defined", "/definition/identity/peers", ["lab.test/job"]))
            .set("peer_admitted", "/at", lab.now)
            .set(
                "peer_admitted",
                "/peer",
                peer.replace(&own.id().to_string(), &theirs.id().to_string()),
            )
            .set("peer_admitted", "/peer_key", theirs.key.public())
            .set("peer_admitted", "/credential", &credential)
    };
    let trust = Vec::from_iter(lab.verifier.trust.certificates().into_iter().map(Bytes));
    let partner = json!({ "domain": "lab.test", "url": "", "trust": trust });
    let federated = || abroad().after("claimed", scene.made_up("federated", partner.clone()));
    abroad().assert_caught("was not federated");
    federated().passes();
    for end in ["unfederated", "federated"] {
        let end = scene.made_up(end, with(partner.clone(), json!({ "trust": [] })));
        federated().after("federated", end).assert_caught("was not federated");
    }
}

#[test]
fn a_peer_that_the_log_shows_as_killed_is_caught() {
    let scene = Scene::new();
    scene.define("job", |it| it.identity.peers = ["job".parse().unwrap()].into()).unwrap();
    let (_, guest) = scene.claimed();
    let (peer, its_link) = scene.claimed();
    let credential = scene.issue(&peer, &its_link).unwrap().0.cose;
    scene.verifier.admit_peer(&guest, peer.key.public(), &credential, scene.now).map(drop).unwrap();
    scene.revoke(&peer).unwrap();
    let mut lines = lines(&scene.export());
    let admitted = position(&lines, "peer_admitted");
    let killed = position(&lines, "revoked");
    lines.swap(admitted, killed);
    caught(scene.audit(forged(&scene, lines), &[]), "its peer was killed");
}
