//! What each client may do and see.

use std::time::Duration;

use sealroom_identity::{Role, Terms};
use sealroom_proto::SecretValue;
use sealroom_util::Timestamp;

use super::scene::{Client, Scene, refused, workload};
use crate::access::Caller;
use crate::error::Error;
use crate::ops::Replace;
use crate::store::Definition;

#[test]
fn each_operation_is_open_to_just_these_clients() {
    let scene = Scene::new();
    let verifier = &scene.verifier;
    let now = scene.now;
    let mut job = workload("job");
    job.definition.clients.push("colleague".parse().unwrap());
    scene.define("job", |old| *old = job.definition.clone()).unwrap();
    let (vm, guest) = scene.claimed();
    let unfit = scene.vm("undefined");
    assert!(scene.connect(&unfit).is_err());
    let secret = "key".parse().unwrap();
    let value = SecretValue::new(vec![1]);
    let claim = |client: &Client| {
        let vm = scene.vm("job");
        scene.enrol(&vm).and_then(|_| scene.claim(client, vm.claim())).map(drop)
    };
    let create = |client: &Client| {
        verifier
            .define_workload(
                &client.caller,
                &workload(client.caller.name().as_str()),
                &Default::default(),
                Replace::No,
                now,
            )
            .map(drop)
    };

    type Operation<'a> = &'a dyn Fn(&Client) -> Result<(), Error>;
    let operations: [(&str, Operation<'_>, &str); 16] = [
        ("create", &create, "owner administrator"),
        (
            "replace",
            &|it| {
                verifier
                    .define_workload(
                        &it.caller,
                        &job,
                        &Default::default(),
                        Replace::DroppingRestrictions,
                        now,
                    )
                    .map(drop)
            },
            "owner administrator",
        ),
        (
            "update",
            &|it| {
                verifier
                    .update_workload(
                        &it.caller,
                        &job.name,
                        &crate::ops::Update { policy: Some(String::new()), ..Default::default() },
                        now,
                    )
                    .map(drop)
            },
            "owner administrator",
        ),
        (
            "store",
            &|it| {
                verifier
                    .put_secret(&it.caller, &job.name, &secret, &value, &Default::default(), now)
                    .map(drop)
            },
            "owner administrator",
        ),
        (
            "read",
            &|it| verifier.workload(&it.caller, &job.name, None, now).map(drop),
            "owner user colleague administrator",
        ),
        (
            "ask why",
            &|it| verifier.refusal(&it.caller, &job.name, unfit.id(), now).map(drop),
            "owner user colleague administrator",
        ),
        ("claim", &claim, "owner user colleague"),
        (
            "view",
            &|it| verifier.sandbox(&it.caller, vm.id(), now).map(drop),
            "owner user administrator",
        ),
        (
            "prove",
            &|it| verifier.inclusion_proofs(&it.caller, vm.id(), 0, now).map(drop),
            "owner user administrator auditor",
        ),
        (
            "list",
            &|it| verifier.sandboxes(&it.caller, None, true, now).map(drop),
            "owner user colleague outsider administrator",
        ),
        (
            "history",
            &|it| verifier.workload_versions(&it.caller, &job.name, now).map(drop),
            "owner user colleague administrator",
        ),
        (
            "secrets",
            &|it| verifier.secrets(&it.caller, &job.name, now).map(drop),
            "owner administrator",
        ),
        ("clients", &|it| verifier.clients(&it.caller, None, now).map(drop), "owner administrator"),
        (
            "extend",
            &|it| verifier.extend(&it.caller, vm.id(), Duration::from_secs(9000), now).map(drop),
            "owner user administrator",
        ),
        ("enter", &|it| scene.admit(&guest, it).map(drop), "user"),
        (
            "kill",
            &|it| verifier.revoke(&it.caller, vm.id(), now).map(drop),
            "owner user administrator",
        ),
    ];
    // The auditor and the host bear the claimant's name, which must gain them nothing.
    let clients = [
        ("owner", "owner", Role::Administrator),
        ("user", "user", Role::Client),
        ("colleague", "colleague", Role::Client),
        ("outsider", "outsider", Role::Client),
        ("administrator", "administrator", Role::Administrator),
        ("auditor", "user", Role::Auditor),
        ("host", "user", Role::Host),
    ]
    .map(|(label, name, role)| (label, scene.client_as(name, role)));
    for (operation, attempt, expected) in operations {
        let allowed = clients.iter().filter_map(|(name, client)| match attempt(client) {
            Ok(()) => Some(*name),
            Err(Error::Denied(_)) => None,
            Err(error) => panic!("{operation} by {name}: {error}"),
        });
        assert_eq!(allowed.collect::<Vec<_>>().join(" "), expected, "{operation}");
    }
}

#[test]
fn a_revoked_certificate_loses_its_rights_and_the_sandboxes_that_it_entered() {
    let scene = Scene::new();
    let second = scene.client("user");
    let third = scene.client("user");
    let (_, entered) = scene.claimed();
    let (_, untouched) = scene.claimed();
    scene.admit(&entered, &second).unwrap();
    let revoke = |name: &str, key| {
        scene.verifier.revoke_client(&scene.owner.caller, &name.parse().unwrap(), key, scene.now)
    };
    let key = Some(second.caller.actor().key);
    refused(revoke("owner", None), Error::Invalid, "cannot revoke itself");
    refused(revoke("owner", key), Error::NotFound, "no such certificate");

    assert_eq!([revoke("user", key).unwrap(), revoke("user", key).unwrap()], [(1, 1), (0, 0)]);
    refused(scene.admit(&entered, &third), Error::GuestRefused, "was killed");
    refused(scene.admit(&untouched, &second), Error::Denied, "was revoked");
    scene.admit(&untouched, &third).unwrap();
    assert_eq!(
        scene.verifier.store.read(scene.now, |tx| tx.clients().revoked_keys()).unwrap(),
        [second.caller.actor().key.to_string()]
    );

    assert_eq!(revoke("user", None).unwrap(), (2, 1));
    refused(
        scene.verifier.sandboxes(&scene.user.caller, None, true, scene.now),
        Error::Denied,
        "was revoked",
    );
}

#[test]
fn rights_end_with_the_certificate() {
    let scene = Scene::new();
    let caller = &scene.owner.caller;
    let job = "job".parse().unwrap();
    let read = |at: Timestamp| scene.verifier.workload(caller, &job, None, at);
    let until = caller.certificate().until();
    read(until).unwrap();
    scene.claimed();
    let list = |at| scene.verifier.sandboxes(caller, None, true, at);
    list(until).unwrap();
    refused(list(until.plus(Duration::from_secs(1))), Error::Denied, "has expired");
    refused(read(until.plus(Duration::from_secs(1))), Error::Denied, "has expired");
}

#[test]
fn only_a_client_with_a_sound_name_is_a_caller() {
    let scene = Scene::new();
    let Scene { verifier, now, .. } = &scene;
    let client_ca = scene.installation().role_key(Role::ClientCa, *now).unwrap().0;
    let caller = |issuer: &sealroom_identity::Credentials, role, name| {
        let holder =
            issuer.issue(Terms { role, name, now: *now, lifetime: Duration::ZERO }).unwrap();
        Caller::new(verifier.anchor.check(holder.chain(), role).unwrap().at(*now).unwrap())
    };
    caller(&client_ca, Role::Client, "owner").unwrap();
    refused(caller(&client_ca, Role::Client, "../owner"), Error::Denied, "is not a client");
    refused(
        caller(&verifier.attester_ca, Role::Attester, "owner"),
        Error::Denied,
        "is not a client",
    );
}

#[test]
fn a_definition_is_bounded_and_replaced_only_on_request() {
    let scene = Scene::new();
    let sized = |measurements, clients| {
        move |job: &mut Definition| {
            job.measurements = vec![job.measurements[0]; measurements];
            job.clients = vec![job.owner.clone(); clients];
        }
    };
    for (measurements, clients) in [(0, 0), (257, 0), (1, 257)] {
        refused(scene.define("job", sized(measurements, clients)), Error::Invalid, "1 to 256");
    }
    refused(
        scene.define("job", |job| job.policy = Some("version = 9".into())),
        Error::Invalid,
        "policy: ",
    );

    let create = || {
        scene.verifier.define_workload(
            &scene.owner.caller,
            &workload("job"),
            &Default::default(),
            Replace::No,
            scene.now,
        )
    };
    create().unwrap();
    assert_eq!(scene.events(), ["workload_defined"]);
    scene.define("job", sized(256, 256)).unwrap();
    refused(create(), Error::Conflict, "another definition");
}

#[test]
fn pages_list_every_visible_sandbox_once() {
    let scene = Scene::new();
    scene.enrol(&scene.vm("job")).unwrap();
    // Beside that unclaimed one: 450 claimed, the last 10 by `user`, and every other one killed.
    scene.execute(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 450)
         INSERT INTO sandboxes SELECT '0000000000000000000000000000' || (1000 + i), workload,
             CASE WHEN i > 440 THEN 'user' ELSE 'owner' END, i % 2, attester_key, measurement, 0, 0, audit,
             9999999999, labels, request_id, data_labels, setup
         FROM n, sandboxes",
    );
    for (client, include_revoked, expected) in [
        (&scene.owner, true, &[200, 200, 50][..]),
        (&scene.owner, false, &[200, 25]),
        (&scene.user, true, &[10]),
        (&scene.client("outsider"), true, &[0]),
    ] {
        let mut after = None;
        let mut ids = Vec::new();
        for (index, size) in expected.iter().enumerate() {
            let (page, next) = scene
                .verifier
                .sandboxes(&client.caller, after, include_revoked, scene.now)
                .unwrap();
            assert_eq!((page.len(), next.is_none()), (*size, index + 1 == expected.len()));
            ids.extend(page.iter().map(|sandbox| sandbox.id));
            after = next;
        }
        assert!(ids.is_sorted_by(|a, b| a < b));
    }
}
