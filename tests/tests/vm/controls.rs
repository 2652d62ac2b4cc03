//! No restriction in a workload's rules is weakened by accident, and each change reaches the sandboxes that run.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use sealroom_tests::{Stack, Upstream, eventually, eventually_within, signal};
use serde_json::{Value, json};

use crate::scenarios::each_of;

const RESTRICTING: &str = "version = 1
egress = [{ host = 'api.test' }, { host = 'api.test', paths = ['/admin/*'], action = 'deny' }, { host = 'pay.test', action = 'ask' }]";

fn with_rules(stack: &Stack, verb: &str, rules: &str) {
    fs::write(stack.path("rules.toml"), rules).unwrap();
    stack.run(&["workload", verb, "work", "--rules", &stack.path("rules.toml")]).ok();
}

fn update(stack: &Stack, flags: &[&str]) -> Value {
    stack.run(&[&["workload", "update", "work", "--json"], flags].concat()).json()
}

#[test]
fn an_update_keeps_what_it_does_not_name_and_says_what_it_changed() {
    let stack = Stack::up();
    with_rules(&stack, "create", RESTRICTING);
    let updated = update(&stack, &["--allow-egress", "new.test"]);
    assert_eq!(updated["rules"]["egress"].as_array().unwrap().len(), 4);
    assert_eq!(
        [&updated["added"], &updated["removed"]],
        [&json!(["It allows https://new.test:443."]), &json!([])]
    );
    assert_eq!(
        update(&stack, &["--remove-egress", "api.test"])["removed"],
        json!(["It allows https://api.test:443."])
    );
    stack
        .run(&["workload", "update", "work", "--remove-egress", "pay.test"])
        .fails("no rule simply allows");

    let updated = update(
        &stack,
        &["--allow-client", "lab", "--allow-audience", "db", "--allow-peer", "work"],
    );
    assert_eq!(
        (&updated["clients"], updated["rules"]["egress"].as_array().unwrap().len()),
        (&json!(["lab"]), 3)
    );
    let emptied = update(
        &stack,
        &[
            "--remove-client",
            "lab",
            "--clear",
            "audiences",
            "--clear",
            "peers",
            "--clear",
            "egress",
        ],
    );
    assert_eq!(emptied["removed"].as_array().unwrap().len(), 4, "{emptied}");
    assert_eq!(emptied["rules"]["egress"].as_array().unwrap().len(), 2);
    assert!(!crate::log(&stack).is_empty());
}

#[test]
fn a_replacement_that_drops_a_restriction_needs_a_flag() {
    let stack = Stack::up();
    with_rules(&stack, "create", RESTRICTING);
    let replace = ["workload", "create", "work", "--allow-client", "lab", "--replace"];
    stack.run(&replace).fails("would lose a rule that restricts https://api.test:443/admin/*");
    let outcome = stack.run(&[&replace[..], &["--drop-restrictions"]].concat());
    assert!(
        outcome.stderr.contains("Removed: It denies https://api.test:443/admin/*"),
        "{}",
        outcome.stderr
    );
    outcome.ok();
    let image = sealroom_tests::built("images/example-job");
    stack.run(&["workload", "update", "work", "--image", image.to_str().unwrap()]).ok();
    stack.run(&replace).fails("would go from its image to the default one");
}

#[test]
fn scripts_file_calls_and_ports_are_authorised() {
    let (stack, id) = crate::working();
    each_of(scenarios![
        new_rules_close_what_is_open(&stack, &id),
        a_script_gets_the_strictest_action(&stack, &id),
        redaction_closes_reading(&stack, &id),
        a_default_holds_for_files_and_ports(&stack, &id),
    ]);
}

fn new_rules_close_what_is_open(stack: &Stack, id: &str) {
    let serve = "import socket, time; it = socket.create_server(('', 8000)); print('up', flush=True); c = it.accept()[0]; c.send(b'x'); time.sleep(600)";
    let server = stack.sandbox("exec", id, &["--background", "--", "python3", "-c", serve]).ok();
    let mut attached = stack.start(&["sandbox", "attach", id, &server]);
    assert_eq!(attached.first_line(), "up");
    let mut forward = stack.start(&["sandbox", "forward", id, "8000", "--local", "0"]);
    let mut open = std::net::TcpStream::connect(forward.first_line()).unwrap();
    std::io::Read::read_exact(&mut open, &mut [0]).unwrap();

    with_rules(stack, "update", "version = 1\ncommands.default = 'deny'");
    let detached = attached.finish();
    assert!(detached.stderr.contains("new rules restrict this"), "{}", detached.stderr);
    stack.sandbox("attach", id, &[&server]).fails("new rules restrict this");
    let cut = std::io::Read::read(&mut open, &mut [0]).unwrap_err();
    assert_eq!(cut.kind(), std::io::ErrorKind::ConnectionReset);
    stack.sandbox("signal", id, &[&server, "KILL"]).ok();
}

fn a_script_gets_the_strictest_action(stack: &Stack, id: &str) {
    let rule = "{ starts_with = ['rm'], action = 'deny' }";
    with_rules(stack, "update", &format!("version = 1\ncommands.rule = [{rule}]"));
    stack.sandbox("exec", id, &["--", "touch", "file"]).ok();
    for script in [&["sh", "-c", "rm file"][..], &["timeout", "5", "rm", "file"], &["./file"]] {
        stack.sandbox("exec", id, &[&["--"], script].concat()).fails("a script could run one");
    }
    stack.sandbox("python", id, &["import os; os.remove('file')"]).fails("a script could run one");
    with_rules(
        stack,
        "update",
        &format!("version = 1\ncommands.rule = [{rule}, {{ starts_with = ['sh'] }}]"),
    );
    stack.sh(id, "rm file").ok();
}

fn redaction_closes_reading(stack: &Stack, id: &str) {
    let rules = "version = 1\nwebhook = 'https://hook.test/'\ncommands.redact = true\n";
    let read = || stack.run(&["sandbox", "cp", &format!("{id}:/run/secrets/key"), "/dev/stdout"]);
    with_rules(stack, "update", rules);
    read().fails("redaction");
    stack.sandbox("exec", id, &["--", "sealroom", "write"]).fails("means a file call");
    stack.sandbox("ls", id, &[]).fails("redaction");
    stack.sandbox("stat", id, &["/run/secrets/key"]).fails("redaction");
    with_rules(
        stack,
        "update",
        &format!("{rules}commands.rule = [{{ starts_with = ['sealroom', 'read'] }}]"),
    );
    assert_eq!(read().ok(), "value");
}

fn a_default_holds_for_files_and_ports(stack: &Stack, id: &str) {
    with_rules(stack, "update", "version = 1\ncommands.default = 'deny'");
    let advice = r#"["sealroom", "write"]"#;
    stack
        .run(&["sandbox", "cp", &stack.path("rules.toml"), &format!("{id}:usercustomize.py")])
        .fails(advice);
    fs::create_dir(stack.path("folder")).unwrap();
    stack.run(&["sandbox", "cp", &stack.path("folder"), &format!("{id}:")]).fails(advice);
    for (verb, arguments) in [("mkdir", &["a"][..]), ("mv", &["a", "b"]), ("rm", &["a"])] {
        stack.sandbox(verb, id, arguments).fails(advice);
    }
    stack.sandbox("watch", id, &[]).fails(r#"["sealroom", "read"]"#);
    let mut forward = stack.start(&["sandbox", "forward", id, "8000", "--local", "0"]);
    let _open = std::net::TcpStream::connect(forward.first_line()).unwrap();
    forward.await_text(r#"["sealroom", "forward"]"#);
}

/// A sandbox whose workload calls `upstream` without end, with no client connected.
fn sending(
    stack: &Stack,
    upstream: &Upstream,
    workload: &[&str],
    sandbox: &[&str],
    client: &[&str],
) -> String {
    let destination = format!("http://localhost:{}", upstream.port);
    stack
        .run(&[&["workload", "create", "work", "--allow-egress", &destination], workload].concat())
        .ok();
    let id =
        stack.run(&[&["sandbox", "create", "--workload", "work"], sandbox, client].concat()).ok();
    let script = format!("while sleep 0.2; do curl -s {destination}/; done");
    stack
        .run(
            &[&["sandbox", "exec", &id, "--background"], client, &["--", "sh", "-c", &script]]
                .concat(),
        )
        .ok();
    await_sending(upstream);
    id
}

fn await_sending(upstream: &Upstream) {
    upstream.take_seen();
    eventually("it sends", || upstream.take_seen().pop());
}

/// Whether it sends nothing for 5 s, once what was under way has arrived.
fn is_quiet(upstream: &Upstream) -> bool {
    std::thread::sleep(Duration::from_secs(1));
    upstream.take_seen();
    std::thread::sleep(Duration::from_secs(5));
    upstream.take_seen().is_empty()
}

#[test]
fn new_rules_and_a_revocation_reach_a_guest_and_one_that_is_silent_is_named() {
    let stack = Stack::up();
    let upstream = Upstream::start(None);
    stack.verifier(&["issue-client", "lab", "--out", &stack.path("state/lab.pem")]).ok();
    let config = stack.path("state/lab.toml");
    let owners = fs::read_to_string(stack.path("state/client.toml")).unwrap();
    fs::write(&config, owners.replace("owner.pem", "lab.pem")).unwrap();
    let id = sending(&stack, &upstream, &["--allow-client", "lab"], &[], &["--config", &config]);

    with_rules(&stack, "update", "version = 1");
    assert!(is_quiet(&upstream));
    let vm = stack.only("qemu-system");
    signal(vm, Signal::STOP);
    let updated =
        update(&stack, &["--allow-egress", &format!("http://localhost:{}", upstream.port)]);
    assert_eq!(updated["unconfirmed"], json!([id]));
    signal(vm, Signal::CONT);
    await_sending(&upstream);

    let revoked = stack.run(&["client", "revoke", "lab", "--json"]).json();
    assert_eq!([&revoked["sandboxes"], &revoked["unconfirmed"]], [&json!(1), &json!([])]);
    assert!(is_quiet(&upstream));
}

#[test]
fn without_its_verifier_a_guest_closes_its_egress_and_then_stops() {
    let stack = Stack::up();
    let upstream = Upstream::start(None);
    sending(&stack, &upstream, &["--identity-lifetime", "15"], &["--lifetime", "60"], &[]);
    let start = Instant::now();
    stack.kill("sealroom-verifier");
    std::thread::sleep(Duration::from_secs(17));
    assert!(is_quiet(&upstream));
    stack.dev("up").ok();
    await_sending(&upstream);
    stack.kill("sealroom-verifier");
    let timeout = Duration::from_secs(150).saturating_sub(start.elapsed());
    eventually_within(timeout, "the VM stops at the end of its lifetime", || {
        stack.processes("qemu-system").is_empty().then_some(())
    });
}
