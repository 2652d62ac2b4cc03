//! What a sandbox's commands find ready: mirrors, secrets in variables, and a proxy that takes a crowd.

use std::fs;

use sealroom_tests::{Mirror, Stack, Upstream};

use crate::scenarios::each_of;

/// Each thread keeps its connection, as a client's pool does.
const CROWD: &str = r#"
import concurrent.futures, http.client, sys, threading
together = threading.Barrier(200)
def get(_):
    connection = http.client.HTTPConnection(sys.argv[1])
    together.wait()
    connection.request("GET", "/")
    return connection, connection.getresponse().read()
print(sum(body == b"served" for _, body in list(concurrent.futures.ThreadPoolExecutor(200).map(get, range(200)))))
"#;

#[test]
fn mirrors_and_secrets_need_no_set_up_in_the_sandbox() {
    let stack = &Stack::up();
    let (secure, plain) = (&Mirror::https(), &Mirror::http());
    let api = &Upstream::start(Some("localhost"));
    let rules = "version = 1\nmanifest.closed = {}\nmanifest.trusted = { secrets = ['note'] }";
    fs::write(stack.path("rules.toml"), rules).unwrap();
    let flags = [
        secure.flags(&["pypi", "git", "cargo"]),
        plain.flags(&["apt"]),
        vec![
            format!("--rules={}", stack.path("rules.toml")),
            format!("--allow-egress=localhost:{}", api.port),
            format!("--upstream-ca={}", api.root_file()),
        ],
    ];
    let flags = flags.iter().flatten().map(String::as_str);
    stack.run(&Vec::from_iter(["workload", "create", "work"].into_iter().chain(flags))).ok();
    let id = &stack.create("work").ok();
    each_of(scenarios![
        package_managers_use_the_mirrors(stack, id, secure, plain),
        secrets_are_in_the_environment(stack, id, api),
        two_hundred_requests_at_once_are_served(stack, id, plain),
        own_addresses_are_never_answered_by_the_proxy(stack, id, api),
        public_registries_are_added_and_cleared(stack),
    ]);
}

fn package_managers_use_the_mirrors(stack: &Stack, id: &str, secure: &Mirror, plain: &Mirror) {
    secure.publish("git", "app", &[("file", "cloned\n")]);
    secure.publish("pypi", "tiny", &[("tiny.py", "print('imported')")]);
    plain.publish("apt", "tiny", &[("usr/bin/tiny", "#!/bin/sh\necho installed")]);
    let script = format!(
        "set -e; git clone -q {}app.git; cat app/file
        pip install -q tiny; python3 -m tiny
        sudo apt-get -qq update; sudo apt-get -qq install tiny >/dev/null; tiny
        grep -c sparse+{} /.cargo/config.toml",
        secure.url("git"),
        secure.url("cargo")
    );
    assert_eq!(stack.sh(id, &script).ok(), "cloned\nimported\ninstalled\n1");
    stack.sh(id, "git -C app push -q origin main:stolen").fails("403");
    let is_push = |line: &str| line.starts_with("POST") && line.contains("git-receive-pack");
    assert!(!secure.upstream.take_seen().iter().any(|it| is_push(&it.line)));
}

fn secrets_are_in_the_environment(stack: &Stack, id: &str, api: &Upstream) {
    let put = |name: &str, value: &[u8], flags: &[&str]| {
        stack.pipe(value, &[&["secret", "put", name, "--workload", "work"], flags].concat())
    };
    let at = format!("localhost:{}", api.port);
    let places = ["--header", "Authorization", "--header", "apikey", "--query", "key"];
    put(
        "api",
        b"real-key\n",
        &[&["--env", "OPENAI_API_KEY", "--broker-for", &at], &places[..]].concat(),
    )
    .ok();
    put("aws", b"real-aws", &["--env", "AWS_SECRET_ACCESS_KEY", "--broker-for", &at]).ok();
    put("note", b"first", &["--env", "NOTE"]).ok();
    put("note", b"\xef\xbb\xbfsecond one\r\n", &[]).ok();
    put("note", b"\xff", &[]).fails("a secret in a variable is text");
    put("other", b"x", &["--env", "NOTE"]).fails("already holds the secret note");
    put("other", b"x", &["--env", "A=B"]).fails("a variable's name");
    let listed = stack.run(&["secret", "list", "--workload", "work"]).ok();
    assert!(listed.contains("in AWS signatures, in $AWS_SECRET_ACCESS_KEY"), "{listed}");

    let script = format!(
        r#"k=$OPENAI_API_KEY; curl -sS -H "Authorization: Bearer $k" -H "apikey: $k" "https://{at}/?key=$k"
        echo " [$NOTE]"; env | grep real- || true"#
    );
    assert_eq!(stack.sh(id, &script).ok(), "served [second one]");
    assert_eq!(format!("{:?}", api.take_seen()).matches("key=real-key").count(), 1);
    // The attester reads these files for each command.
    assert_ne!(stack.sh(id, "sudo ln -sf /proc/1/environ /run/secrets/note").code, Some(0));
    let under = |manifest| {
        let script = "echo \"[$NOTE$OPENAI_API_KEY]\"";
        stack.sandbox("exec", id, &["--manifest", manifest, "--", "sh", "-c", script]).ok()
    };
    assert_eq!(["closed", "trusted"].map(under), ["[]", "[second one]"]);
    stack.run(&["secret", "delete", "note", "--workload", "work"]).ok();
    assert_eq!(stack.sh(id, "echo ${NOTE-unset}").ok(), "unset");

    stack.run(&["workload", "create", "sealed", "--locked"]).ok();
    let put =
        |name| stack.pipe(b"x", &["secret", "put", "s", "--workload", "sealed", "--env", name]);
    put("BASH_ENV").fails("could change what a locked workload runs");
    put("OPENAI_API_KEY").ok();
}

fn two_hundred_requests_at_once_are_served(stack: &Stack, id: &str, plain: &Mirror) {
    let at = format!("127.0.0.1:{}", plain.upstream.port);
    assert_eq!(stack.sandbox("exec", id, &["--", "python3", "-c", CROWD, &at]).ok(), "200");
}

fn own_addresses_are_never_answered_by_the_proxy(stack: &Stack, id: &str, api: &Upstream) {
    let script =
        "for direct in $no_proxy none; do for host in localhost 0.0.0.0 sandbox 127.0.0.9; do
        curl -s --noproxy $direct $host:8124 && echo $direct $host; done; done; true";
    assert_eq!(stack.sh(id, script).ok(), "");
    // The host's port has one listener, whatever name a rule or a client gives it.
    let other_name = stack.sh(id, &format!("curl -sS https://127.0.0.1:{}/", api.port)).ok();
    assert!(other_name.contains("--allow-egress 127.0.0.1:"), "{other_name}");
}

/// No sandbox runs under these rules.
fn public_registries_are_added_and_cleared(stack: &Stack) {
    let run = |words: &str| stack.run(&Vec::from_iter(words.split(' '))).ok();
    run("workload create public --allow-packages --allow-egress api.test");
    let shown = run("workload show public");
    for line in ["downloads from https://pypi.org:443.", "git fetches from https://github.com:443."]
    {
        assert!(shown.contains(line), "{shown}");
    }
    run("workload update public --package-mirror pypi=https://mirror.test/simple");
    let shown = run("workload show public");
    assert!(
        shown.contains("mirror pypi=https://mirror.test/simple/") && !shown.contains("pypi.org")
    );
    run("workload update public --clear packages");
    assert_eq!(run("workload show public").matches("\nIt ").count(), 1);
}
