//! The network from inside a sandbox: rules, surrogates, manifests and labels.

use std::fs;

use sealroom_tests::{Stack, Upstream};

use crate::audit;

const KEY: &str = "sk-real-5d1c0a9e77b3f2";
/// Reads every file, environment and process that the workload can. The key is never whole in it.
const SEARCH: &str = r#"
import glob, os, re
key, found, read = re.compile(b"sk-real-5d1c0[a]9e77b3f2"), 0, 0
paths = [os.path.join(top, name) for root in ("/run", "/tmp", "/workspace", "/dev/shm") for top, _, names in os.walk(root) for name in names]
for path in filter(os.path.isfile, paths + glob.glob("/proc/*/environ") + glob.glob("/proc/*/cmdline")):
    found += bool(key.search(open(path, "rb").read()))
for process in glob.glob("/proc/[0-9]*"):
    with open(process + "/mem", "rb", 0) as memory:
        for start, end in re.findall(r"(\w+)-(\w+) rw", open(process + "/maps").read()):
            memory.seek(int(start, 16))
            found += bool(key.search(memory.read(int(end, 16) - int(start, 16))))
            read += 1
print(found, read > 0)
"#;

#[test]
fn a_sandbox_reaches_what_its_rules_say_and_never_holds_the_key() {
    let stack = Stack::up();
    let api = Upstream::start(Some("127.0.0.1"));
    let named = Upstream::start(Some("localhost"));
    let plain = Upstream::start(None);
    let [api_at, named_at, plain_at] =
        [("127.0.0.1", &api), ("localhost", &named), ("127.0.0.1", &plain)]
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
    let tunnel = format!("tcp://{named_at}");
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
        &named.root_file(),
    ]);
    assert_eq!(created.stderr.matches("the host may read this").count(), 2, "{}", created.stderr);
    let put = |flags: &[&str]| {
        stack.pipe(
            format!("{KEY}\n").as_bytes(),
            &[&["secret", "put", "key", "--workload", "work"], flags].concat(),
        )
    };
    put(&["--broker-for", &named_at]).fails("its rule is tcp");
    put(&["--broker-for", &api_at]).ok();
    put(&[]).ok();
    let id = &stack.create("work").ok();
    let sh = |script: &str| stack.sh(id, script).ok();

    let echo = format!(
        r#"curl -sS -H "Authorization: Bearer $(cat /run/secrets/key)" https://{api_at}/echo"#
    );
    assert!(sh(&format!("{echo}?patient=alice | tee echo")).contains("Bearer ******"));
    // With no proxy variables, and only the system's store.
    assert!(sh(&format!("env -i {echo}")).contains("Bearer ******"));
    assert!(
        api.take_seen()
            .iter()
            .map(|it| it.headers["authorization"].to_str().unwrap())
            .eq([&format!("Bearer {KEY}"); 2])
    );
    let surrogate = sh("cat /run/secrets/key");
    for url in
        [format!("--noproxy '*' https://{named_at}"), format!("https://{named_at}"), http.clone()]
    {
        assert_eq!(sh(&format!("curl -sS -H 'Authorization: {surrogate}' {url}")), "served");
    }
    assert!(
        named
            .take_seen()
            .iter()
            .chain(&plain.take_seen())
            .map(|it| it.headers["authorization"].to_str().unwrap())
            .eq([&surrogate; 3])
    );
    let python = format!(
        "import urllib.request as r; print(r.urlopen(r.Request('https://{api_at}/echo', headers={{'Authorization': '{surrogate}'}})).read()[:0]){SEARCH}"
    );
    assert_eq!(stack.sandbox("exec", id, &["--", "python3", "-c", &python]).ok(), "b''\n0 True");

    // None of these is dialled: the attester refuses each first.
    assert!(sh("curl -sS https://example.test/").contains("--allow-egress example.test"));
    assert!(sh("env -i curl -sS https://192.0.2.1/other").contains("this method and path"));
    assert!(
        sh("env -i curl -sS -H 'Host: b.names.test' https://a.names.test/")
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

    manifests_narrow_a_command(&stack, id, &api_at, &surrogate);

    stack
        .pipe(
            b"record",
            &["sandbox", "cp", "--data-label", "PHI", "/dev/stdin", &format!("{id}:record")],
        )
        .ok();
    assert!(sh(&format!("curl -sS {http}")).contains("lacks cleared_for"));
    assert_ne!(stack.sh(id, &format!("curl -sS https://{named_at}")).code, Some(0));
    assert!(
        sh(&echo).contains("Bearer ******")
            && named.take_seen().is_empty()
            && plain.take_seen().is_empty()
    );

    let records = audit(&stack, "permitted");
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
            &format!("GET https://{api_at}/echo?patient=alice")
        )
        .to_string()
    );
    let export = fs::read_to_string(stack.path("audit.jsonl")).unwrap();
    for text in [KEY, "patient=alice"] {
        crate::assert_hidden(&stack, text);
        assert!(!export.contains(text));
    }
}

fn manifests_narrow_a_command(stack: &Stack, id: &str, api_at: &str, surrogate: &str) {
    let under = |manifest, script: &str| {
        stack.sandbox("exec", id, &["--manifest", manifest, "--", "sh", "-c", script])
    };
    stack.sh(id, "ln -s /run/secrets in; mkdir out").ok();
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

    let call = format!("curl -sS -H 'Authorization: {surrogate}' https://{api_at}/");
    assert!(under("closed", &call).ok().contains("does not list the host"));
    assert!(under("online", &call).ok().contains("does not list the secret key"));
    assert_eq!(
        under("trusted", &format!("{call}; cat /run/secrets/key")).ok(),
        format!("served{surrogate}")
    );
    under("absent", "true").fails("no manifest of that name");
}
