//! A dishonest host changes what it launches. No secret is released.
//!
//! The *launch document* names a guest's workload and its verifier's root key. The report's `HOST_DATA` holds its
//! hash.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use sealroom_identity::{LaunchDocument, TrustBundle};
use sealroom_image::{Image, Parts, Platform};
use sealroom_tests::{Stack, Wrappers, built, eventually, repository};
use sealroom_util::Sha256Digest;

use crate::{audit, released_secret_count};

pub(crate) fn flip(path: &Path, offset: u64) {
    let file = fs::File::options().read(true).write(true).open(path).unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[byte[0] ^ 1], offset).unwrap();
}

/// The same stack releases its secret once the host is honest, so the refusals were not accidents.
fn assert_only_an_honest_launch_gets_the_secret(stack: &Stack) {
    assert_eq!((audit(stack, "enrolled").len(), released_secret_count(stack)), (0, 0));
    assert_eq!(stack.processes("qemu-system"), [0; 0]);
    assert_eq!(
        stack.run(&["run", "--workload", "work", "--", "cat", "/run/secrets/key"]).ok(),
        "value"
    );
    assert_eq!(released_secret_count(stack), 1);
}

/// A simulator whose arguments pass through `sed`, with the script in the file `edit`.
const EDITED_LAUNCH: &str = r#"
    mapfile -t arguments < <(printf '%s\n' "$@" | sed -f "$DIR/edit")
    exec "$REAL" "${arguments[@]}""#;

fn set_launch_argument(stack: &Stack, flag: &str, value: &str) {
    fs::write(stack.path("edit"), format!("/^{flag}$/{{n;s/.*/{value}/}}")).unwrap();
}

#[test]
fn a_changed_kernel_initrd_or_command_line_gets_nothing() {
    let stack = Stack::up();
    stack.workload("work", "value");
    let stored = stack.stored_image();

    for name in ["kernel", "initrd"] {
        let middle = fs::metadata(stored.join(name)).unwrap().len() / 2;
        flip(&stored.join(name), middle);
        let message = stack.create("work").fails("stopped before it attested");
        assert!(
            message.lines().any(|line| line.contains("console:") && line.contains(name)),
            "{message}"
        );
        flip(&stored.join(name), middle);
    }

    let variant = Platform::Simulated.igvm_file(1);
    let honest = fs::read(stored.join(&variant)).unwrap();
    let words = String::from_utf8_lossy(&honest);
    let root = words.split([' ', '\0']).find(|word| word.starts_with("sealroom.root=")).unwrap();
    let parts = Parts {
        stub: built("guest/stub"),
        kernel: stored.join("kernel"),
        initrd: stored.join("initrd"),
        root: stored.join("root.img"),
        command_line: format!("{root} nokaslr"),
        vcpus: vec![1],
        inputs: Vec::new(),
        sbom: Vec::new(),
    };
    fs::create_dir(stack.path("changed")).unwrap();
    let changed = sealroom_image::assemble(&parts, stack.path("changed").as_ref()).unwrap();
    fs::copy(changed.folder().join(&variant), stored.join(&variant)).unwrap();
    let message = stack
        .create("work")
        .fails("the verifier refused the guest's simulated evidence\n  measurement");
    let expected = stack
        .run(&[
            "image",
            "measure",
            built("images/default").to_str().unwrap(),
            "--platform",
            "simulated",
        ])
        .ok();
    let actual = Image::measure(&changed, Platform::Simulated, 1).unwrap();
    assert!(
        message.contains(&expected) && message.contains(&format!("actual    {actual}")),
        "{message}"
    );

    fs::write(stored.join(&variant), honest).unwrap();
    assert_only_an_honest_launch_gets_the_secret(&stack);
}

#[test]
fn a_debug_policy_or_a_launch_document_other_than_host_data_gets_nothing() {
    let stack = Stack::up_with(&Wrappers { simulator: Some(EDITED_LAUNCH), ..Wrappers::default() });
    stack.workload("work", "value");

    set_launch_argument(
        &stack,
        "--guest-policy",
        &(sealroom_image::GUEST_POLICY | 1 << 19).to_string(),
    );
    stack.create("work").fails("the verifier refused the guest's simulated evidence\n  debug\n");

    // The VM is bound to one workload, and is handed the document of another.
    let anchor = TrustBundle::load(&stack.state().join("trust.pem")).unwrap().anchor().clone();
    let host_data = LaunchDocument::new(anchor, "other".parse().unwrap()).host_data();
    set_launch_argument(&stack, "--host-data", &Sha256Digest::from_bytes(host_data).to_string());
    stack.create("work").fails("the launch document does not match HOST_DATA");

    fs::write(stack.path("edit"), "").unwrap();
    assert_only_an_honest_launch_gets_the_secret(&stack);
}

#[test]
fn a_replayed_report_gets_nothing() {
    let record_then_replay = r#"
        if [ -e "$DIR/reports" ]; then cat "$DIR/reports"; exec cat >/dev/null; fi
        exec "$REAL" "$@" > >(exec tee "$DIR/reports")"#;
    let stack =
        Stack::up_with(&Wrappers { simulator: Some(record_then_replay), ..Wrappers::default() });
    stack.workload("work", "value");
    stack.run(&["run", "--workload", "work", "--", "test", "-s", "/run/secrets/key"]).ok();

    let message = stack
        .create("work")
        .fails("the verifier refused the guest's simulated evidence\n  report_data\n");
    assert_eq!(message.matches("expected").count(), 1, "all else is in order: {message}");
    assert_eq!((audit(&stack, "enrolled").len(), released_secret_count(&stack)), (1, 1));
}

#[test]
fn a_changed_block_of_the_root_is_never_read() {
    let stack = Stack::up();
    // Digests do not compress, so these bytes lie in the root as they are.
    let data: Vec<u8> = (0..2048_u32)
        .flat_map(|index| *Sha256Digest::of(&index.to_le_bytes()).as_bytes())
        .collect();
    let manifest = fs::read_to_string(repository("igvm/images/minimal.toml")).unwrap();
    fs::copy(repository("igvm/images/minimal.lock"), stack.path("image.lock")).unwrap();
    fs::write(stack.path("data"), &data).unwrap();
    fs::write(stack.path("image.toml"), manifest + "[files.'/data']\nsource = 'data'").unwrap();
    stack.run(&["image", "build", &stack.path("image.toml"), "--out", &stack.path("image")]).ok();
    stack.run(&["workload", "create", "work", "--image", &stack.path("image")]).ok();
    assert!(stack.run(&["run", "--workload", "work", "--", "cat", "/data"]).stdout == data);

    // The host changes the block after the guest has attested.
    let id = stack.create("work").ok();
    let root = stack.stored_image().join("root.img");
    let offset = memchr::memmem::find(&fs::read(&root).unwrap(), &data[10_000..10_032]).unwrap();
    flip(&root, offset as u64);

    assert_eq!(stack.sh(&id, "echo intact").ok(), "intact");
    stack.sh(&id, "cat /data").fails("lost the connection to the sandbox");
    eventually("the VM has ended", || stack.processes("qemu-system").is_empty().then_some(()));
}
