//! The host tampers with what it relays.

use futures_util::future::join_all;
use rustix::process::Signal;
use sealroom_sdk::{ErrorKind, LaunchOptions, Party, SandboxId, State};
use sealroom_tests::hostile::{Fault, HostBehaviour, Route, Sender, Tamper};
use sealroom_tests::{Stack, in_ci_or_soak};

use super::{client_of, report, run};
use crate::{audit, released_secret_count};

const BREAKING: [Fault; 4] = [Fault::Replay, Fault::Splice, Fault::Flip, Fault::Cut];
/// Where no record follows the tampered one, only a deadline ends the wait.
const STALLING: [Fault; 2] = [Fault::Drop, Fault::Reorder];

fn each_way(faults: &[Fault]) -> impl Iterator<Item = (Fault, Sender)> {
    faults.iter().flat_map(|fault| [(*fault, Sender::Caller), (*fault, Sender::Callee)])
}

fn against_a_handshake() -> Vec<Fault> {
    [&BREAKING[..], in_ci_or_soak(&[], &STALLING)].concat()
}

#[tokio::test(flavor = "multi_thread")]
async fn tampered_bytes_end_a_connection_and_change_nothing() {
    let (stack, id) = crate::working();
    let id: SandboxId = id.parse().unwrap();
    let input: Vec<u8> = (0..100_000_u32).flat_map(u32::to_le_bytes).collect();
    let connect = async |tamper: &Tamper| {
        let behaviour = HostBehaviour { tamper: Some(tamper.clone()), ..HostBehaviour::default() };
        client_of(behaviour, &stack).await.connect(id).await
    };

    for (fault, sender) in each_way(&[Fault::Delay]) {
        let sandbox = connect(Tamper::new(fault, sender).arm()).await.unwrap();
        let (outcome, output) = run(&sandbox, "cat", &input).await;
        assert!(outcome.is_ok() && output == input, "{outcome:?}");
        report((fault, sender, "a handshake"), "it only takes longer");
    }

    let admitted = audit(&stack, "admitted").len();
    for (fault, sender) in each_way(&against_a_handshake()) {
        let error = connect(Tamper::new(fault, sender).arm()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable(Party::Sandbox), "{error}");
        report((fault, sender, "a handshake"), error);
    }
    assert_eq!(audit(&stack, "admitted").len(), admitted);

    let mut connections = Vec::new();
    for (fault, sender) in each_way(&[&BREAKING[..], &STALLING].concat()) {
        let tamper = Tamper::new(fault, sender);
        connections.push((connect(&tamper).await.unwrap(), tamper, (fault, sender, "a command")));
    }
    join_all(connections.iter().map(async |(sandbox, tamper, attempt)| {
        tamper.arm();
        let (outcome, output) = run(sandbox, "cat", &input).await;
        let error = outcome.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable(Party::Sandbox), "{error}");
        assert!(input.starts_with(&output), "{attempt:?}");
        report(attempt, error);
    }))
    .await;
    assert_eq!(stack.sh(&id.to_string(), "cat /run/secrets/key").ok(), "value");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_claim_whose_handshake_is_cut_leaves_no_sandbox_behind() {
    let stack = Stack::up();
    stack.workload("work", "value");
    let owner = crate::client(&stack);
    let work = "work".parse().unwrap();
    let options = LaunchOptions::default();
    let id = owner.launch(&work, &options).await.unwrap();

    // Each cut comes one record later, until the verifier has the claim (the client's request to take the guest).
    for spared in 0.. {
        let tamper = Tamper::new(Fault::Cut, Sender::Caller).skipping(spared).arm().clone();
        let client =
            client_of(HostBehaviour { tamper: Some(tamper), ..HostBehaviour::default() }, &stack)
                .await;
        let error = client.claim(id, &work, &options).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable(Party::Sandbox), "{error}");
        if !audit(&stack, "claimed").is_empty() {
            report("cutting a handshake after its claim", error);
            break;
        }
    }
    assert_eq!(
        (owner.sandbox(id).await.unwrap().state, released_secret_count(&stack)),
        (State::Killed, 0)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_guest_admits_nobody_without_its_own_verifiers_whole_answer() {
    let stack = Stack::up();
    let verifier = stack.verifier_address("guests");
    let hosts_stack = Stack::on_the_chip_of(&stack, "simulated.sealroom.test");
    let route = Route::to(&verifier).await;
    let _hostd =
        stack.restart_hostd(Signal::TERM, |config| config.replace(&verifier, &route.address));
    stack.workload("work", "value");
    hosts_stack.workload("work", "the host's value");
    let id = stack.create("work").ok();
    stack.pipe(b"newer", &["secret", "put", "key", "--workload", "work"]).ok();

    for (fault, sender) in each_way(&against_a_handshake()) {
        route.change(&verifier, Some(Tamper::new(fault, sender).arm()));
        let message = stack.sh(&id, "true").fails("no answer from the verifier");
        report((fault, sender, "the guest's call to its verifier"), message);
    }
    route.change(&hosts_stack.verifier_address("guests"), None);
    report("its own verifier", stack.sh(&id, "true").fails("no answer from the verifier"));
    if in_ci_or_soak(false, true) {
        let message = stack.create("work").fails("stopped before it attested");
        report("its own verifier, for a new guest", message);
    }
    assert_eq!((audit(&hosts_stack, "enrolled").len(), released_secret_count(&stack)), (0, 1));

    route.change(&verifier, None);
    assert_eq!(stack.sh(&id, "cat /run/secrets/key").ok(), "newer");
}
