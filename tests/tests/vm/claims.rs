//! A guest's secrets go to its own workload, after one claim, for one client.
//!
//! A *claim* is a client's signed request to take a newly attested guest as its sandbox.

use std::fs;

use sealroom_sdk::{Client, ErrorKind, LaunchOptions};
use sealroom_tests::Stack;

use crate::{audit, released_secret_count};

/// Returns the path of the new client's configuration.
pub(crate) fn add_client(stack: &Stack, name: &str) -> String {
    stack
        .verifier(&["issue-client", name, "--out", &stack.path(&format!("state/{name}.pem"))])
        .ok();
    let owner = fs::read_to_string(stack.path("state/client.toml")).unwrap();
    let config = stack.path(&format!("state/{name}.toml"));
    fs::write(&config, owner.replace("owner.pem", &format!("{name}.pem"))).unwrap();
    config
}

fn client(config: &str) -> Client {
    Client::from_config(config.as_ref()).unwrap()
}

#[tokio::test]
async fn a_guest_gets_only_the_secrets_of_the_workload_that_it_was_launched_for() {
    let stack = Stack::up();
    stack.workload("payroll", "for payroll");
    stack.run(&["workload", "create", "other"]).ok();
    let owner = client(&stack.path("state/client.toml"));
    let payroll = "payroll".parse().unwrap();
    let other = "other".parse().unwrap();

    // The same image under another launch document (which names the workload), as a host could offer for a payroll
    // launch.
    let id = owner.launch(&other, &LaunchOptions::default()).await.unwrap();
    let error = owner.claim(id, &payroll, &LaunchOptions::default()).await.unwrap_err();
    let failed: Vec<_> = error.failed_checks().iter().map(|check| check.name.as_str()).collect();
    assert_eq!(failed, ["host_data"], "{error}");
    assert_eq!((audit(&stack, "claimed").len(), audit(&stack, "identity_issued").len()), (0, 0));
    stack.run(&["sandbox", "identity", &id.to_string()]).fails("nobody has claimed it");

    owner.claim(id, &other, &LaunchOptions::default()).await.unwrap();
    assert_eq!(stack.sh(&id.to_string(), "ls -A /run/secrets").ok(), "");
    assert_eq!(released_secret_count(&stack), 0);
}

#[tokio::test]
async fn only_the_first_claimant_gets_in() {
    let stack = Stack::up();
    let [first, second, outsider] =
        ["first", "second", "outsider"].map(|name| add_client(&stack, name));
    stack
        .run(&["workload", "create", "work", "--allow-client", "first", "--allow-client", "second"])
        .ok();
    stack.pipe(b"value", &["secret", "put", "key", "--workload", "work"]).ok();
    let work = "work".parse().unwrap();

    let id = client(&first).launch(&work, &LaunchOptions::default()).await.unwrap();
    let read = |config: &str| {
        stack.run(&[
            "--config",
            config,
            "sandbox",
            "exec",
            &id.to_string(),
            "--",
            "cat",
            "/run/secrets/key",
        ])
    };
    // The owner may look the sandbox up, so it is the guest that refuses the owner.
    let owner = stack.path("state/client.toml");
    read(&owner).fails("the sandbox says: administrator owner may not enter");
    assert_eq!(
        client(&outsider).claim(id, &work, &LaunchOptions::default()).await.unwrap_err().kind(),
        ErrorKind::Denied
    );
    assert_eq!(released_secret_count(&stack), 0);

    client(&first).claim(id, &work, &LaunchOptions::default()).await.unwrap();
    assert_eq!(
        client(&second).claim(id, &work, &LaunchOptions::default()).await.unwrap_err().kind(),
        ErrorKind::Conflict
    );
    read(&second).fails("client second may not see");
    read(&owner).fails("the sandbox says: administrator owner may not enter");
    assert_eq!(read(&first).ok(), "value");

    // Truncated input must not look complete.
    let sandbox = client(&first).connect(id).await.unwrap();
    let unreadable = tokio::fs::File::open(stack.folder()).await.unwrap();
    let command = sealroom_sdk::Command::new(["sh", "-c", "cat; touch whole"]);
    let cut = sandbox.exec(&command, unreadable, tokio::io::sink(), tokio::io::sink()).await;
    assert_eq!(cut.unwrap_err().kind(), ErrorKind::Input);
    let mut listing = Vec::new();
    sandbox
        .exec(
            &sealroom_sdk::Command::new(["ls"]),
            tokio::io::empty(),
            &mut listing,
            tokio::io::sink(),
        )
        .await
        .unwrap();
    assert_eq!(listing, b"");
    assert_eq!((audit(&stack, "claimed").len(), released_secret_count(&stack)), (1, 1));
    assert!(audit(&stack, "admitted").iter().all(|record| record["by"]["client"] == "first"));
}
