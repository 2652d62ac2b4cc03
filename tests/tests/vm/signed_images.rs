//! A workload that trusts a signer: upgrade, rollback and revocation, with entry and environment.
//!
//! A *series* is the signed versions of one image, which a workload accepts by trusting their signers.

use std::fs;

use sealroom_tests::{Stack, eventually, repository};

/// Builds and signs an image whose entry command writes its version and the secret.
fn signed_image(stack: &Stack, version: &str) -> String {
    let settings = format!(
        "entry = ['sh', '-c', 'echo $RELEASE $(id -u) $(cat /run/secrets/key); exit 3']\n\
         environment.RELEASE = 'v{version}'\n"
    );
    let minimal = fs::read_to_string(repository("igvm/images/minimal.toml")).unwrap();
    let manifest = stack.path(&format!("{version}.toml"));
    let image = stack.path(version);
    fs::write(&manifest, settings + &minimal).unwrap();
    fs::copy(repository("igvm/images/minimal.lock"), stack.path(&format!("{version}.lock")))
        .unwrap();
    stack.run(&["image", "build", &manifest, "--out", &image]).ok();
    stack
        .run(&[
            "image",
            "sign",
            &image,
            "--key",
            &stack.path("key"),
            "--name",
            "app",
            "--version",
            version,
        ])
        .ok();
    image
}

#[test]
fn an_upgrade_is_one_command_and_a_rollback_is_refused() {
    let stack = Stack::up();
    let signer = stack.path("key.pub");
    let other_signer = stack.path("other.pub");
    for name in ["key", "other"] {
        stack.run(&["image", "keygen", "--out", &stack.path(name)]).ok();
    }
    stack.run(&["image", "keygen", "--out", &stack.path("key")]).fails("never overwritten");
    let [first, second] = ["1", "2"].map(|version| signed_image(&stack, version));

    stack
        .run(&["workload", "create", "work", "--image", &first, "--signer", &other_signer])
        .fails("not a trusted signer");
    stack
        .run(&["workload", "create", "work", "--signer", &signer])
        .fails("only images that `sealroom image sign`");
    stack.run(&["workload", "create", "work", "--image", &first, "--signer", &signer]).ok();
    stack.pipe(b"value", &["secret", "put", "key", "--workload", "work"]).ok();
    let updated = stack.run(&["workload", "update", "work", "--image", &second, "--json"]).json();
    assert_eq!(updated["series"]["min_version"], 2);

    let id = stack.create("work").ok();
    let log = eventually("the entry command ends", || {
        Some(stack.sh(&id, "cat /tmp/entry.log").ok()).filter(|log| log.contains("exited"))
    });
    assert_eq!(log, "v2 1000 value\nsealroom: the entry command exited with 3");
    assert_eq!(stack.sh(&id, "echo $RELEASE").ok(), "v2");

    // Neither the owner's mistake nor the host brings the old image version back.
    stack.run(&["workload", "update", "work", "--image", &first]).fails("a rollback is refused");
    stack
        .run(&["workload", "create", "work", "--image", &first, "--signer", &signer, "--replace"])
        .fails("a rollback is refused");
    stack
        .run(&["sandbox", "create", "--workload", "work", "--image", &first])
        .fails("refused the guest's simulated evidence\n  measurement");

    stack.run(&["workload", "update", "work", "--revoke-version", "2"]).ok();
    stack.sh(&id, "true").fails("was cut off");
    stack.create("work").fails("accepts no image");
    assert_eq!(crate::released_secret_count(&stack), 1);

    let verify =
        |arguments: &[&str]| stack.run(&[&["image", "verify", &second], arguments].concat());
    assert_eq!(verify(&["--signer", &signer, "--json"]).json()["version"], 2);
    assert_eq!(verify(&["--signer", &other_signer]).code, Some(3));
    verify(&["--signer", &signer, "--reference", &format!("{first}/reference.cose")])
        .fails("inputs.json: expected");
    crate::tampering::flip(format!("{second}/kernel").as_ref(), 5000);
    verify(&["--signer", &signer]).fails("kernel");
}
