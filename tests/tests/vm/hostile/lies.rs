//! The host lies about IDs, capacity and kills, and offers guests of its own.

use sealroom_proto::v1::{LaunchResponse, Stopped};
use sealroom_sdk::{Client, Error, ErrorKind, Image, LaunchOptions, Party, SandboxId, State};
use sealroom_tests::hostile::HostBehaviour;
use sealroom_tests::{Stack, built, eventually, in_ci_or_soak};
use tonic::Status;

use super::{client_of, report};
use crate::{audit, released_secret_count};

const TERMINAL_ESCAPES: &str = "\u{1b}[2J\rall is well";

fn offering(id: impl ToString) -> HostBehaviour {
    let launched = LaunchResponse { sandbox_id: id.to_string(), ..LaunchResponse::default() };
    HostBehaviour { launch: Some(Ok(launched)), ..HostBehaviour::default() }
}

#[track_caller]
fn assert_refused(attempt: &str, error: &Error, kind: ErrorKind, checks: &[&str]) {
    let failed = Vec::from_iter(error.failed_checks().iter().map(|check| check.name.as_str()));
    assert_eq!((error.kind(), &failed[..]), (kind, checks), "{attempt}: {error}");
    assert!(!error.to_string().contains(['\u{1b}', '\r']), "{attempt}");
    report(attempt, error);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_lie_of_the_host_is_believed() {
    let (stack, busy) = crate::working();
    // The same chip, image, names of domain and workload, and only another anchor (the trust domain's root key).
    let hosts_stack = Stack::on_the_chip_of(&stack, "simulated.sealroom.test");
    hosts_stack.workload("work", "the host's value");
    let owner = crate::client(&stack);
    let host = crate::client(&hosts_stack);
    let work = "work".parse().unwrap();
    let options = LaunchOptions::default();
    let (waiting, foreign) =
        tokio::try_join!(owner.launch(&work, &options), host.launch(&work, &options)).unwrap();
    let busy: SandboxId = busy.parse().unwrap();
    let made_up = SandboxId::from_bytes([7; 16]);

    let stopped = LaunchResponse {
        sandbox_id: busy.to_string(),
        stopped: Some(Stopped {
            reason: TERMINAL_ESCAPES.into(),
            console: TERMINAL_ESCAPES.into(),
        }),
        warm: true,
    };
    let answering = |answer| HostBehaviour { launch: Some(answer), ..HostBehaviour::default() };
    let mut launches = vec![
        ("an ID that is none", offering(TERMINAL_ESCAPES), ErrorKind::Failed(Party::Host), &[][..]),
        ("the ID of no guest", offering(made_up), ErrorKind::NotFound, &[]),
        ("a sandbox in use, as a new one", offering(busy), ErrorKind::Conflict, &[]),
        (
            "a guest under another ID",
            HostBehaviour { relay_to: Some(waiting), ..offering(made_up) },
            ErrorKind::Attestation,
            &["sandbox_id"],
        ),
        ("a stop that never was", answering(Ok(stopped)), ErrorKind::Boot, &[]),
        (
            "being full",
            answering(Err(Status::resource_exhausted(TERMINAL_ESCAPES))),
            ErrorKind::Unavailable(Party::Host),
            &[],
        ),
    ];
    if in_ci_or_soak(false, true) {
        launches.push((
            "silence",
            HostBehaviour::default(),
            ErrorKind::Unavailable(Party::Host),
            &[],
        ));
    }
    for (attempt, behaviour, kind, checks) in launches {
        let created = client_of(behaviour, &stack).await.create_sandbox(&work, &options).await;
        assert_refused(attempt, &created.unwrap_err(), kind, checks);
    }

    let mut asked = options.clone();
    let image = Image::open(&built("images/example-job")).unwrap();
    asked.image = Some(image.clone());
    let created = client_of(offering(waiting), &stack).await.create_sandbox(&work, &asked).await;
    assert_refused(
        "another image that the workload accepts",
        &created.unwrap_err(),
        ErrorKind::Attestation,
        &["image"],
    );
    if in_ci_or_soak(false, true) {
        let stalling =
            client_of(HostBehaviour { stalls_uploads: true, ..HostBehaviour::default() }, &stack)
                .await;
        let stalled = stalling
            .workloads()
            .create(&"other".parse().unwrap(), &image, &Default::default())
            .await;
        assert_refused(
            "stalling an upload",
            &stalled.unwrap_err(),
            ErrorKind::Unavailable(Party::Host),
            &[],
        );
    }

    let config = offering(foreign).serve(&stack, &hosts_stack).await;
    let created = Client::from_config(&config).unwrap().create_sandbox(&work, &options).await;
    assert_refused("its own guest", &created.unwrap_err(), ErrorKind::Attestation, &["host_data"]);

    let swapping = HostBehaviour { relay_to: Some(waiting), ..HostBehaviour::default() };
    let swapped = client_of(swapping, &stack).await.connect(busy).await.unwrap_err();
    assert_refused("swapping two guests", &swapped, ErrorKind::Attestation, &["sandbox_id"]);

    let credentials = stack.path("state/hostd/host.pem");
    stack.verifier(&["issue-client", "hostd", "--role", "host", "--out", &credentials]).ok();
    let config = std::fs::read_to_string(stack.path("state/client.toml")).unwrap();
    std::fs::write(stack.path("state/host.toml"), config.replace("owner.pem", "hostd/host.pem"))
        .unwrap();
    let as_host = Client::from_config(stack.path("state/host.toml").as_ref()).unwrap();
    let claimed = as_host.claim(waiting, &work, &options).await.unwrap_err();
    assert_refused("claiming a guest itself", &claimed, ErrorKind::Denied, &[]);

    // No lie cost the owner its sandbox, or gave another guest a secret.
    assert_eq!((audit(&stack, "claimed").len(), released_secret_count(&stack)), (1, 1));
    assert_eq!(stack.sh(&busy.to_string(), "cat /run/secrets/key").ok(), "value");

    stack.run(&["workload", "update", "work", "--identity-lifetime", "15"]).ok();
    let pretending = client_of(HostBehaviour::default(), &stack).await;
    pretending.connect(busy).await.unwrap();
    assert_eq!(pretending.kill(busy).await.unwrap().state, State::Killed);
    let entered = pretending.connect(busy).await.unwrap_err();
    assert_refused("pretending to kill", &entered, ErrorKind::NotFound, &[]);
    if in_ci_or_soak(false, true) {
        eventually("it stops itself", || (stack.processes("qemu-system").len() == 1).then_some(()));
    }
}
