//! What the audit checker catches: modified, truncated and forked logs.

use sealroom_appraisal::Policy;
use sealroom_audit::merkle::Hash;
use sealroom_audit::{
    Checkpoint, Error, Expectations, InclusionProof, Witness, WitnessKey, export,
};
use sealroom_identity::Role;
use serde_json::json;

use super::forgery::{caught, forged, lines, position};
use super::scene::Scene;

/// A log with most kinds of record, and two sandboxes: one with secrets, and one refused.
pub(super) fn story() -> Scene {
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
    let step = sealroom_tests::in_ci_or_soak(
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
    let kept = scene.checkpoint();
    let anchor = &scene.verifier.anchor;
    let mut lines = lines(&scene.export());
    let witness = Witness::open(&Witness::generate("witness.example").unwrap()).unwrap();
    let key: WitnessKey = witness.public().to_string().parse().unwrap();
    let cosign = |offered, proof: &[Hash]| witness.cosign(offered, Some(&kept), proof, scene.now);

    lines.pop();
    let cut = forged(&scene, lines.clone());
    lines.extend(vec![
        json!({ "version": 1, "at": scene.now, "simulated": true, "event": "backed_up" });
        2
    ]);
    let fork = forged(&scene, lines.clone());
    let same_size = forged(&scene, lines[..lines.len() - 1].to_vec());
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
    let records = scene.records();
    let trust = &scene.verifier.trust;
    let id = records[position(&records, "claimed")]["sandbox"].as_str().unwrap().parse().unwrap();
    let texts = scene.verifier.inclusion_proofs(&scene.owner.caller, id, 0, scene.now).unwrap();
    let event = |text: &String| {
        json!(InclusionProof::open(text.as_bytes(), trust).unwrap().record())["event"].clone()
    };
    assert_eq!(
        texts.iter().map(event).collect::<Vec<_>>(),
        ["claimed", "admitted", "refreshed", "revoked"]
    );
    for line in 1..4 {
        let swapped = texts[0]
            .replace(texts[0].lines().nth(line).unwrap(), texts[3].lines().nth(line).unwrap());
        caught(InclusionProof::open(swapped.as_bytes(), trust), "does not cover");
    }
}

#[test]
fn a_row_names_who_revoked_and_who_was_denied() {
    let scene = story();
    let denial = json!({ "by": scene.user.caller.actor(), "operation": "", "reason": "" });
    let export =
        forged(&scene, [lines(&scene.export()), vec![scene.made_up("denied", denial)]].concat());
    let mut named = Vec::new();
    let observe = |row: &sealroom_audit::Row| {
        named.extend(row.client.as_ref().map(|client| format!("{} {client}", row.event)));
        Ok(())
    };
    sealroom_audit::check(
        export.as_bytes(),
        &scene.verifier.trust,
        &Expectations::default(),
        observe,
    )
    .unwrap();
    assert!(
        ["client_revoked owner", "denied user"].iter().all(|it| named.contains(&(*it).into())),
        "{named:?}"
    );
}
