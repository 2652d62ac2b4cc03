//! What the guest's proxy can reach, and what its crash costs.

use std::fs;
use std::process::Command;

use sealroom_tests::{Run, Stack, built, eventually, repository};

/// Where the attester (the guest's first process) mounts the device nodes, its ports to the host and to the
/// simulator among them.
const DEVICES: &str = "/run/devices";
const ASK_FOR_IDENTITY: &str =
    "curl -sSf --unix-socket $SEALROOM_IDENTITY_SOCKET http://localhost/v1/identity";

/// The default image, whose first proxy process is `probe_proxy.c`.
fn image_with_a_probe(stack: &Stack) -> String {
    let mut compile = Command::new("cc");
    compile.args(["-static", &format!("-DDEVICES={DEVICES:?}"), "-o", &stack.path("probe")]);
    Run::start(compile.arg(repository("tests/tests/vm/probe_proxy.c")), b"").finish().ok();
    fs::copy(built("guest/proxy"), stack.path("proxy")).unwrap();
    fs::copy(repository("igvm/images/default.lock"), stack.path("probed.lock")).unwrap();
    let default = fs::read_to_string(repository("igvm/images/default.toml")).unwrap();
    let manifest = stack.path("probed.toml");
    fs::write(
        &manifest,
        default + "[files]\n'/opt/proxy' = { source = 'proxy', executable = true }\n",
    )
    .unwrap();
    let image = stack.path("probed");
    stack
        .run(&["image", "build", &manifest, "--proxy", &stack.path("probe"), "--out", &image])
        .ok();
    image
}

#[test]
fn the_proxy_reaches_no_key_and_no_report_device_and_starts_again_after_a_crash() {
    let stack = Stack::up();
    stack.run(&["workload", "create", "work", "--image", &image_with_a_probe(&stack)]).ok();
    stack.pipe(b"value", &["secret", "put", "key", "--workload", "work"]).ok();
    let id = stack.create("work").ok();

    let identity = eventually("a proxy answers", || {
        let outcome = stack.sh(&id, ASK_FOR_IDENTITY);
        (outcome.code == Some(0)).then(|| outcome.json())
    });
    assert!(identity["spiffe_id"].as_str().unwrap().ends_with(&id));

    let log = stack.sandbox("logs", &id, &[]).ok();
    let after =
        |word: &str| Vec::from_iter(log.lines().filter_map(|it| Some(it.split_once(word)?.1)));
    // Any process can reach these two, which shows that the probe detects access.
    assert_eq!(after("proxy: reached "), ["/dev/null", "the date"], "{log}");
    assert_eq!(after("proxy: blocked ").len(), 17, "{log}");
    assert_eq!(after("attester: the proxy exited with "), ["134"], "{log}");
    assert_eq!(after("attester: started the proxy").len(), 2, "{log}");
}
