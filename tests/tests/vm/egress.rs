//! The network from inside a sandbox: rules, surrogates, command manifests and data-classification labels.
//!
//! A *command manifest* limits the files, hosts and secrets of one command. A *data label*, such as `phi`, marks a
//! sandbox as holding sensitive data, and closes each destination that is not cleared for it.

use std::fs;

use sealroom_tests::{Stack, Upstream};

use crate::audit;
use crate::scenarios::each_of;

const KEY: &str = "sk-real-5d1c0a9e77b3f2";
/// Reads every file, environment and process that the workload can. The key is never whole in it.
const SEARCH: &str = r#"
import contextlib, glob, os, re
key, found, read = re.compile(b"sk-real-5d1c0[a]9e77b3f2"), 0, 0
paths = [os.path.join(top, name) for root in ("/run", "/tmp", "/workspace", "/dev/shm") for top, _, names in os.walk(root) for name in names]
for path in filter(os.path.isfile, paths + glob.glob("/proc/*/environ") + glob.glob("/proc/*/cmdline")):
    with contextlib.suppress(PermissionError, ProcessLookupError, FileNotFoundError):
        found += bool(key.search(open(path, "rb").read()))
for process in glob.glob("/proc/[0-9]*"):
    with contextlib.suppress(PermissionError, ProcessLookupError, FileNotFoundError), open(process + "/mem", "rb", 0) as memory:
        for start, end in re.findall(r"(\w+)-(\w+) rw", open(process + "/maps").read()):
            memory.seek(int(start, 16))
            found += bool(key.search(memory.read(int(end, 16) - int(start, 16))))
            read += 1
print(found, read > 0)
"#;

/// A sandbox whose secret `key` is brokered for `api`, and the servers that its rules allow.
struct Setup {
    stack: Stack,
    id: String,
    /// Over HTTPS, through the proxy.
    api: Upstream,
    /// Over HTTPS, through a TCP tunnel.
    tunnelled: Upstream,
    /// Over plain HTTP.
    plain: Upstream,
    surrogate: String,
}

impl Setup {
    fn sh(&self, script: &str) -> String {
        self.stack.sh(&self.id, script).ok()
    }

    fn api_url(&self) -> String {
        format!("https://127.0.0.1:{}", self.api.port)
    }

    fn tunnelled_url(&self) -> String {
        format!("https://localhost:{}", self.tunnelled.port)
    }

    fn plain_url(&self) -> String {
        format!("http://127.0.0.1:{}", self.plain.port)
    }

    /// A command that has `api` echo the secret.
    fn echo_command(&self) -> String {
        format!(
            r#"curl -sS -H "Authorization: Bearer $(cat /run/secrets/key)" {}/echo"#,
            self.api_url()
        )
    }
}

#[test]
fn a_sandbox_reaches_what_its_rules_say_and_never_holds_the_key() {
    let stack = Stack::up();
    let api = Upstream::start(Some("127.0.0.1"));
    let tunnelled = Upstream::start(Some("localhost"));
    let plain = Upstream::start(None);
    let [api_at, tunnelled_at, plain_at] =
        [("127.0.0.1", &api), ("localhost", &tunnelled), ("127.0.0.1", &plain)]
            .map(|(host, it)| format!("{host}:{}", it.port));
    let rules = format!(
        "version = 1
        egress = [{{ host = '127.0.0.1', port = {}, cleared_for = ['phi'] }}, {{ host = '*.names.test', action = 'ask' }}, {{ host = '192.0.2.1', paths = ['/only'] }}]
        manifest.closed = {{ read = ['in'], write = ['out'] }}
        manifest.online = {{ hosts = ['127.0.0.1'] }}
        manifest.trusted = {{ hosts = ['127.0.0.1'], secrets = ['key'] }}",
        api.port
    );
    fs::write(stack.path("rules.toml"), rules).unwrap();
    let tunnel = format!("tcp://{tunnelled_at}");
    let http = format!("http://{plain_at}");
    let created = stack.run(&[
        "workload",
        "create",
        "work",
        "--rules",
        &stack.path("rules.toml"),
        "--allow-egress",
        &tunnel,
        "--allow-egress",
        &http,
        "--upstream-ca",
        &api.root_file(),
        "--upstream-ca",
        &tunnelled.root_file(),
    ]);
    assert_eq!(created.stderr.matches("the host may read this").count(), 2, "{}", created.stderr);
    let put = |flags: &[&str]| {
        stack.pipe(
            format!("{KEY}\n").as_bytes(),
            &[&["secret", "put", "key", "--workload", "work"], flags].concat(),
        )
    };
    put(&["--broker-for", &tunnelled_at]).fails("its rule is tcp");
    put(&["--broker-for", &api_at]).ok();
    put(&[]).ok();
    let id = stack.create("work").ok();
    let surrogate = stack.sh(&id, "cat /run/secrets/key").ok();
    let setup = &Setup { stack, id, api, tunnelled, plain, surrogate };
    // A data label cannot be removed, and the log's scenario counts the earlier ones' requests.
    each_of(scenarios![
        the_key_goes_only_to_its_destination(setup),
        the_workload_cannot_find_the_key(setup),
        other_destinations_are_refused(setup),
        manifests_narrow_a_command(setup),
        a_data_label_closes_uncleared_destinations(setup),
        the_log_commits_to_each_use_and_shows_none(setup),
    ]);
}

fn the_key_goes_only_to_its_destination(setup: &Setup) {
    let Setup { api, tunnelled, plain, surrogate, .. } = setup;
    let echo = setup.echo_command();
    assert!(setup.sh(&format!("{echo}?patient=alice | tee echo")).contains("Bearer ******"));
    // With no proxy variables, and only the system's store.
    assert!(setup.sh(&format!("env -i {echo}")).contains("Bearer ******"));
    assert!(
        api.take_seen()
            .iter()
            .map(|it| it.headers["authorization"].to_str().unwrap())
            .eq([&format!("Bearer {KEY}"); 2])
    );
    let url = setup.tunnelled_url();
    for url in [format!("--noproxy '*' {url}"), url, setup.plain_url()] {
        assert_eq!(setup.sh(&format!("curl -sS -H 'Authorization: {surrogate}' {url}")), "served");
    }
    assert!(
        tunnelled
            .take_seen()
            .iter()
            .chain(&plain.take_seen())
            .map(|it| it.headers["authorization"].to_str().unwrap())
            .eq([surrogate; 3])
    );
}

fn the_workload_cannot_find_the_key(setup: &Setup) {
    let Setup { stack, id, surrogate, .. } = setup;
    let api_url = setup.api_url();
    let python = format!(
        "import urllib.request as r; print(r.urlopen(r.Request('{api_url}/echo', headers={{'Authorization': '{surrogate}'}})).read()[:0]){SEARCH}"
    );
    let as_root = stack.sandbox("exec", id, &["--user", "root", "--", "python3", "-c", &python]);
    assert_eq!(as_root.ok(), "b''\n0 True");
}

fn other_destinations_are_refused(setup: &Setup) {
    let Setup { stack, id, api, .. } = setup;
    // None of these is dialled: the guest refuses each first.
    assert!(setup.sh("curl -sS https://example.test/").contains("--allow-egress example.test"));
    assert!(setup.sh("env -i curl -sS https://192.0.2.1/other").contains("this method and path"));
    assert!(
        setup
            .sh("env -i curl -sS -H 'Host: b.names.test' https://a.names.test/")
            .contains("expected a Host of a.names.test:443")
    );
    assert_eq!(
        ["example.test", "192.0.2.2"]
            .map(|host| stack.sh(id, &format!("env -i curl https://{host}/")).code),
        [Some(6), Some(7)]
    );
    let mut forwarding =
        stack.start(&["sandbox", "forward", id, &api.port.to_string(), "--local", "0"]);
    let _connection = std::net::TcpStream::connect(forwarding.first_line());
    forwarding.await_text("nothing listens");
}

fn a_data_label_closes_uncleared_destinations(setup: &Setup) {
    let Setup { stack, id, tunnelled, plain, .. } = setup;
    // Forget what the earlier scenarios sent.
    tunnelled.take_seen();
    plain.take_seen();
    stack
        .pipe(
            b"record",
            &["sandbox", "cp", "--data-label", "PHI", "/dev/stdin", &format!("{id}:record")],
        )
        .ok();
    assert!(setup.sh(&format!("curl -sS {}", setup.plain_url())).contains("lacks cleared_for"));
    assert_ne!(stack.sh(id, &format!("curl -sS {}", setup.tunnelled_url())).code, Some(0));
    assert!(
        setup.sh(&setup.echo_command()).contains("Bearer ******")
            && tunnelled.take_seen().is_empty()
            && plain.take_seen().is_empty()
    );
}

fn the_log_commits_to_each_use_and_shows_none(setup: &Setup) {
    let stack = &setup.stack;
    let api_url = setup.api_url();
    let records = audit(stack, "permitted");
    assert_eq!(records.len(), 5);
    let salt = stack
        .run(&["audit", "salt", &records[0]["index"].to_string()])
        .ok()
        .parse::<sealroom_util::Sha256Digest>()
        .unwrap();
    assert_eq!(
        records[0]["commitment"],
        sealroom_rules::Subject::commitment(
            salt.as_bytes(),
            &format!("GET {api_url}/echo?patient=alice")
        )
        .to_string()
    );
    let export = fs::read_to_string(stack.path("audit.jsonl")).unwrap();
    for text in [KEY, "patient=alice"] {
        crate::assert_hidden(stack, text);
        assert!(!export.contains(text));
    }
}

fn manifests_narrow_a_command(setup: &Setup) {
    let Setup { stack, id, surrogate, .. } = setup;
    let api_url = setup.api_url();
    let under = |manifest, script: &str| {
        stack.sandbox("exec", id, &["--manifest", manifest, "--", "sh", "-c", script])
    };
    stack.sh(id, "ln -s /run/secrets in; mkdir out; touch echo").ok();
    under("closed", "true").fails("its manifest's path /workspace/in");
    stack.sh(id, "rm in; mkdir in; echo data >in/file; ln -s /run/secrets/key in/link").ok();
    let server = stack.start(&[
        "sandbox",
        "exec",
        id,
        "--",
        "sh",
        "-c",
        "echo $$; exec python3 -u -m http.server 8000",
    ]);
    server.await_text("Serving");
    assert_eq!(stack.sh(id, "curl -sS http://localhost:8000/in/file").ok(), "data");
    let neighbour =
        stack.sh(id, "grep -l 'http[.]server' /proc/[0-9]*/cmdline | head -1 | cut -d/ -f3").ok();

    assert_eq!(
        under(
            "closed",
            "cat in/file >out/copy; python3 -c 'import socket; socket.socketpair()' && cat out/copy"
        )
        .ok(),
        "data"
    );
    let attempts = [
        "cat /run/secrets/key",
        "cat in/link",
        "cat echo",
        "ls /workspace",
        "touch in/new",
        "touch /tmp/new",
        "python3 -c \"import socket as s; s.socket(s.AF_UNIX)\"",
        "python3 -c \"import socket as s; s.socketpair(type=s.SOCK_DGRAM)\"",
        "test -e $SEALROOM_IDENTITY_SOCKET",
        "curl -f http://localhost:8000",
        "curl --noproxy localhost http://localhost:8000",
        &format!("kill -0 {neighbour}"),
        &format!("cat /proc/{neighbour}/environ"),
    ];
    assert_eq!(
        under(
            "closed",
            &attempts
                .map(|it| format!("({it}) >/dev/null && echo '{it}';"))
                .concat()
                .replace(";", "; true;")
        )
        .ok(),
        ""
    );

    let call = format!("curl -sS -H 'Authorization: {surrogate}' {api_url}/");
    assert!(under("closed", &call).ok().contains("does not list the host"));
    assert!(under("online", &call).ok().contains("does not list the secret key"));
    assert_eq!(
        under("trusted", &format!("{call}; cat /run/secrets/key")).ok(),
        format!("served{surrogate}")
    );
    under("absent", "true").fails("no manifest of that name");
}
