//! What the audit checker catches: changes by anyone, and wrong decisions that the owner signed.

use sealroom_appraisal::Policy;
use sealroom_audit::merkle::{self, Hash};
use sealroom_audit::{Checkpoint, Error, Expectations, Receipt, Witness, WitnessKey, export};
use sealroom_identity::Role;
use serde_json::{Value, json};

use super::scene::Scene;

/// A log with most kinds of record, and two sandboxes: one with secrets, and one refused.
fn story() -> Scene {
    let scene = Scene::new();
    scene.client_as("auditor", Role::Auditor);
    scene
        .define("job", |it| {
            it.identity.audiences = ["db".into()].into();
            it.identity.peers = ["job".parse().unwrap()].into();
        })
        .unwrap();
    scene.put("job", "key", "value").unwrap();
    let (vm, guest) = scene.claimed();
    scene.enrol(&vm).and_then(|_| scene.admit(&guest, &scene.user)).unwrap();
    let credential = scene.issue(&vm, &guest).unwrap().0.cose;
    scene.token(&guest, &["db"]).unwrap();
    scene.verifier.admit_peer(&guest, vm.key.public(), &credential, scene.now).map(drop).unwrap();
    scene.verifier.refresh_secrets(&guest, 0, scene.now).map(drop).unwrap();
    let mut unfit = scene.vm("job");
    unfit.launch.measurement = [2; 48];
    assert!(scene.connect(&unfit).is_err());
    scene
        .verifier
        .revoke_client(&scene.owner.caller, scene.user.caller.name(), None, scene.now)
        .unwrap();
    assert!(scene.enrol(&vm).is_err());
    scene
}

pub(super) fn lines(export: &str) -> Vec<Value> {
    export.lines().skip(1).map(|line| line.parse().unwrap()).collect()
}

fn root(leaves: &[Hash]) -> Hash {
    let mut kept = Vec::<Vec<Hash>>::new();
    let node = |kept: &[Vec<Hash>], last, height: u32| {
        Ok::<_, ()>(kept[usize::try_from(last).unwrap()][height as usize])
    };
    for (index, leaf) in (0..).zip(leaves) {
        kept.push(
            merkle::completed_by(index, *leaf, &|last, height| node(&kept, last, height)).unwrap(),
        );
    }
    merkle::root(leaves.len() as u64, &|last, height| node(&kept, last, height)).unwrap()
}

/// What a dishonest owner does: numbers the records anew and signs them.
pub(super) fn forged(scene: &Scene, mut lines: Vec<Value>) -> String {
    let mut leaves = Vec::new();
    for record in lines.iter_mut().filter(|line| line.get("event").is_some()) {
        record["index"] = leaves.len().into();
        leaves.push(merkle::leaf(record.to_string().as_bytes()));
    }
    let note = scene
        .verifier
        .log_key
        .sign(scene.checkpoint().epoch(), leaves.len() as u64, root(&leaves))
        .unwrap();
    let header =
        export::header(&Checkpoint::open(note.as_bytes(), &scene.verifier.anchor).unwrap());
    lines.iter().fold(header, |export, line| format!("{export}\n{line}"))
}

pub(super) fn place(lines: &[Value], event: &str) -> usize {
    lines.iter().position(|line| line["event"] == event).unwrap()
}

#[track_caller]
pub(super) fn caught<T>(result: Result<T, Error>, cause: &str) {
    let error = result.map(drop).unwrap_err().to_string();
    assert!(error.contains(cause), "expected {cause}, found {error}");
}

#[test]
fn no_changed_byte_passes() {
    let scene = story();
    let export = scene.export();
    let summary = scene.audit(&export, &[]).unwrap();
    assert_eq!(
        (summary.claims, summary.releases, summary.refusals, summary.complete_to),
        (1, 2, 2, None)
    );
    scene.audit(format!("\u{feff}{}", export.replace('\n', "\r\n\r\n")), &[]).unwrap();
    let header = export.find('\n').unwrap();
    let step = sealroom_tests::soak(
        307,
        if std::env::var_os(super::POSTGRES).is_some() { 307 } else { 3 },
    );
    for at in (0..header).chain((header..export.len()).step_by(step)) {
        let mut changed = export.clone().into_bytes();
        changed[at] ^= 1 << (at % 7);
        assert!(scene.audit(changed, &[]).is_err(), "byte {at}");
    }
}

#[test]
fn no_dropped_repeated_or_reordered_line_passes() {
    let scene = story();
    let export = scene.export();
    let all: Vec<_> = export.lines().collect();
    for at in 1..all.len() {
        let mut edits = vec![
            [&all[..at], &all[at + 1..]].concat(),
            [&all[..=at], &all[at..]].concat(),
            all[..at].to_vec(),
        ];
        let is_attachment = |at: usize| all[at].starts_with(r#"{"attachment""#);
        if at > 1 && !(is_attachment(at) && is_attachment(at - 1)) {
            edits.push([&all[..at - 1], &[all[at], all[at - 1]], &all[at + 1..]].concat());
        }
        for edit in edits {
            assert!(
                matches!(scene.audit(edit.join("\n"), &[]), Err(Error::NotGenuine(_))),
                "line {at}"
            );
        }
    }
    caught(
        scene.audit(export.clone() + &export::attachment(b"stray".into()), &[]),
        "attachment was changed, moved or added",
    );
    caught(
        scene.audit(export.clone() + &"x".repeat(export::MAX_LINE_BYTES + 1), &[]),
        "lines of at most",
    );
    caught(
        scene.audit(export.replacen(r#""version":1"#, r#""version":2"#, 1), &[]),
        "a newer sealroom",
    );
    caught(Scene::new().audit(&export, &[]), "has not endorsed");
    caught(Scene::of_domain("other.org").audit(&export, &[]), "expected a checkpoint of other.org");
}

#[test]
fn a_cut_or_a_fork_shows_against_a_kept_checkpoint_and_gets_no_cosignature() {
    let scene = story();
    let (kept, anchor, mut lines) =
        (scene.checkpoint(), &scene.verifier.anchor, lines(&scene.export()));
    let witness = Witness::open(&Witness::generate("witness.example").unwrap()).unwrap();
    let key: WitnessKey = witness.public().to_string().parse().unwrap();
    let cosign = |offered, proof: &[Hash]| witness.cosign(offered, Some(&kept), proof, scene.now);

    lines.pop();
    let cut = forged(&scene, lines.clone());
    lines.extend(vec![
        json!({ "version": 1, "at": scene.now, "simulated": true, "event": "backed_up" });
        2
    ]);
    let (fork, same_size) =
        (forged(&scene, lines.clone()), forged(&scene, lines[..lines.len() - 1].to_vec()));
    scene.put("job", "key", "more").unwrap();
    let proof = scene.verifier.checkpoint(kept.size(), scene.now).unwrap().1;
    for (export, cause) in [(cut, "was cut"), (fork, "has forked"), (same_size, "has forked")] {
        scene.audit(&export, &[]).unwrap();
        caught(scene.audit(&export, std::slice::from_ref(&kept)), cause);
        caught(cosign(export::checkpoint(export.as_bytes(), anchor).unwrap(), &proof), cause);
    }

    let cosigned = cosign(scene.checkpoint(), &proof).unwrap().to_string();
    let cosigned = Checkpoint::open(cosigned.replace('\n', "\r\n").as_bytes(), anchor).unwrap();
    assert_eq!(key.cosigned(&cosigned).unwrap(), scene.now);
    let moved = format!("{kept}{}", cosigned.to_string().lines().last().unwrap());
    caught(key.cosigned(&Checkpoint::open(moved.as_bytes(), anchor).unwrap()), "has not cosigned");
    assert_eq!(
        scene.audit(scene.export(), &[cosigned, kept.clone()]).unwrap().complete_to,
        Some(kept.size() + 1)
    );
}

#[test]
fn a_wrong_decision_is_caught_though_the_owner_signed_it() {
    let scene = story();
    let honest = lines(&scene.export());
    scene.audit(forged(&scene, honest.clone()), &[]).unwrap();
    let of = |event: &str, pointer: &str| {
        honest[place(&honest, event)].pointer(pointer).unwrap().clone()
    };
    let (owner, user, stranger) =
        (of("secret_stored", "/by"), of("claimed", "/by"), json!(Hash::of(b"")));
    let (far, unfit) = (json!("2200-01-01T00:00:00Z"), of("guest_refused", "/appraisal"));
    for (event, pointer, value, cause) in [
        ("founded", "/simulated", json!(false), "disagrees with the anchor"),
        ("founded", "/event", json!("keys_renewed"), "founded once"),
        ("founded", "/epoch", json!("0000000000000000"), "not the log's latest"),
        ("founded", "/verifier_key", of("claimed", "/attester_key"), "for another receiver"),
        ("founded", "/version", json!(2), "a newer sealroom"),
        ("revoked", "/event", json!("invented"), "a newer sealroom"),
        ("client_issued", "/certificates/0", json!("AA=="), "X.509"),
        ("workload_defined", "/by", user.clone(), "another role"),
        ("workload_defined", "/workload_version", json!(2), "does not follow"),
        ("secret_stored", "/by", user.clone(), "another role"),
        ("secret_stored", "/by/key", stranger.clone(), "never issued"),
        ("secret_stored", "/by/client", json!("user"), "never issued"),
        ("secret_stored", "/at", far.clone(), "is valid from"),
        ("secret_stored", "/current", json!(2), "did not hold in that version"),
        ("client_revoked", "/by", user, "another role"),
        ("enrolled", "/appraisal/rules", json!(2), "rules of version 1"),
        ("enrolled", "/appraisal/returning", json!(true), "records that are lost"),
        ("enrolled", "/event", json!("renewed"), "never enrolled"),
        ("renewed", "/event", json!("enrolled"), "had enrolled before"),
        ("claimed", "/until", json!(scene.now), "had expired"),
        ("claimed", "/by", owner.clone(), "not signed by"),
        ("claimed", "/workload", json!("other"), "another workload"),
        ("claimed", "/attester_key", of("founded", "/verifier_key"), "another key"),
        ("claimed", "/sandbox", unfit["sandbox"].clone(), "never enrolled"),
        ("admitted", "/by", owner, "not the sandbox's claimant"),
        ("admitted", "/by/key", stranger, "never issued"),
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
        let (mut lines, at) = (honest.clone(), place(&honest, event));
        *lines[at].pointer_mut(pointer).unwrap() = value;
        caught(scene.audit(forged(&scene, lines), &[]), cause);
    }

    let defined = place(&honest, "secret_stored") - 1;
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

    let (mut lines, mut weaker) = (
        honest.clone(),
        scene
            .verifier
            .workload(&scene.owner.caller, &"job".parse().unwrap(), None, scene.now)
            .unwrap(),
    );
    weaker.definition.policy = Some(
        "version = 1\nfirmware.tcb_floor = [{ cpu = 'Genoa', snp = 0, microcode = 0 }]".into(),
    );
    let (weaker, at) =
        (weaker.policy(&scene.verifier.anchor).unwrap().to_toml(), place(&honest, "admitted"));
    lines[at]["appraisal"]["policy"] = json!(Hash::of(weaker.as_bytes()));
    lines.insert(at, export::attachment(weaker.into()).parse().unwrap());
    caught(scene.audit(forged(&scene, lines), &[]), "its policy is not the workload's");

    let record = |event| honest[place(&honest, event)].clone();
    let restored = json!({ "version": 1, "at": scene.now, "simulated": true, "event": "restored", "epoch": "0000000000000000", "backup_at": scene.now });
    let mut without_user = honest[defined].clone();
    (without_user["workload_version"], without_user["definition"]["clients"]) =
        (json!(3), json!([]));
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
        lines.insert(place(&honest, before), inserted);
        caught(scene.audit(forged(&scene, lines), &[]), cause);
    }
}

#[test]
fn an_auditors_policy_names_the_grants_that_it_would_refuse() {
    let scene = story();
    for (policy, grants, releases) in
        [("", 0, 0), ("[[firmware.tcb_floor]]\ncpu = 'Genoa'\nsnp = 255\nmicrocode = 0", 7, 2)]
    {
        let mut expected = Expectations::default();
        expected.policy =
            Some(Policy::from_toml(format!("version = 1\n{policy}").as_bytes()).unwrap());
        let summary = sealroom_audit::check(
            scene.export().as_bytes(),
            &scene.verifier.trust,
            &expected,
            |row| {
                assert!(row.policy_refuses.is_empty() || row.policy_refuses == ["tcb_floor"]);
                Ok(())
            },
        );
        assert_eq!(
            summary.map(|it| (it.policy_refusals, it.policy_refused_releases)).unwrap(),
            (grants, releases)
        );
    }
}

#[test]
fn a_receipt_proves_its_record_and_no_other() {
    let scene = story();
    let (records, anchor) = (scene.records(), &scene.verifier.anchor);
    let id = records[place(&records, "claimed")]["sandbox"].as_str().unwrap().parse().unwrap();
    let texts = scene.verifier.receipts(&scene.owner.caller, id, 0, scene.now).unwrap();
    let event = |text: &String| {
        json!(Receipt::open(text.as_bytes(), anchor).unwrap().record())["event"].clone()
    };
    assert_eq!(
        texts.iter().map(event).collect::<Vec<_>>(),
        ["claimed", "admitted", "refreshed", "revoked"]
    );
    for line in 1..4 {
        let swapped = texts[0]
            .replace(texts[0].lines().nth(line).unwrap(), texts[3].lines().nth(line).unwrap());
        caught(Receipt::open(swapped.as_bytes(), anchor), "does not cover");
    }
}

#[test]
fn a_peer_that_the_log_shows_as_killed_is_caught() {
    let scene = Scene::new();
    scene.define("job", |it| it.identity.peers = ["job".parse().unwrap()].into()).unwrap();
    let ((_, guest), (peer, its_link)) = (scene.claimed(), scene.claimed());
    let credential = scene.issue(&peer, &its_link).unwrap().0.cose;
    scene.verifier.admit_peer(&guest, peer.key.public(), &credential, scene.now).map(drop).unwrap();
    scene.revoke(&peer).unwrap();
    let mut lines = lines(&scene.export());
    let (admitted, killed) = (place(&lines, "peer_admitted"), place(&lines, "revoked"));
    lines.swap(admitted, killed);
    caught(scene.audit(forged(&scene, lines), &[]), "its peer was killed");
}
