//! No byte that a workload chooses reaches the host, a log or an audit export, unless a rule allows it.
//!
//! The workload tries to leak *canaries*, which are recognisable byte strings. The *taps* of the software model of
//! SEV-SNP record all that the guest exposes to the host.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use memchr::memmem;
use sealroom_fake_amd::Product;
use sealroom_snp_model::tap::Source;
use sealroom_tests::snp::SnpStack;
use sealroom_tests::{Upstream, files_under, processes_under, repository};
use serde_json::{Value, json};

use crate::default_image;

const WORKLOAD: &str = include_str!("canary.py");
/// Nobody approves, so none of these is dialled.
const REFUSING_RULES: &str =
    "{ host = '*.denied.test', action = 'deny' }, { host = '*.asked.test', action = 'ask' }";

/// What each of a run's canaries starts with.
struct Prefix([u8; 8]);

impl Prefix {
    fn fresh() -> Self {
        let mut bytes = [0; 8];
        fs::File::open("/dev/urandom").unwrap().read_exact(&mut bytes).unwrap();
        Self(bytes)
    }

    fn text(&self) -> String {
        hex::encode(self.0)
    }

    /// As bytes and as text, and each of those in hex and in base 64 at any offset.
    fn forms(&self) -> Vec<Vec<u8>> {
        // The kernel cuts a program's name to 15 bytes.
        let text = &self.text()[..15];
        let mut forms =
            vec![self.0.into(), text.into(), text.to_uppercase().into(), hex::encode(text).into()];
        for bytes in [&self.0, text.as_bytes()] {
            for whole in (0..3).map(|skipped| &bytes[skipped..][..(bytes.len() - skipped) / 3 * 3])
            {
                forms.extend([
                    BASE64_STANDARD.encode(whole).into(),
                    BASE64_URL_SAFE.encode(whole).into(),
                ]);
            }
        }
        forms.dedup();
        forms
    }

    /// Each location that contains the prefix, with the bytes found there.
    fn sightings(&self, seen: &BTreeMap<String, Vec<u8>>) -> Vec<String> {
        let mut sightings = Vec::new();
        for (location, bytes) in seen {
            let mut forms = self.forms();
            if location == "tap: Ghcb" {
                // CPUID takes 32 bits. So short a form would turn up by chance anywhere else.
                forms.push([&self.0[..4], &[0; 4]].concat());
            }
            for at in forms.iter().filter_map(|form| memmem::find(bytes, form)) {
                sightings.push(format!(
                    "{location}: {}",
                    bytes[at..bytes.len().min(at + 32)].escape_ascii()
                ));
            }
        }
        sightings
    }
}

/// Links the VM's disk and console log elsewhere, since hostd removes them when the VM ends.
fn keep_the_hosts_files(stack: &SnpStack) {
    let kept = tempfile::tempdir_in(stack.state()).unwrap().keep();
    for (number, path) in files_under(&stack.state().join("hostd/vms")).iter().enumerate() {
        drop(fs::hard_link(
            path,
            kept.join(format!("{number}-{}", path.file_name().unwrap().display())),
        ));
    }
}

/// All that the host, the logs and an auditor have, by location. Waits until the guests have ended.
fn everything_seen(stack: &SnpStack) -> BTreeMap<String, Vec<u8>> {
    let taps =
        stack.tapped().into_iter().map(|(source, bytes)| (format!("tap: {source:?}"), bytes));
    let mut seen: BTreeMap<_, _> = taps.collect();
    stack.run(&["audit", "export", "--out", &stack.path("state/audit.jsonl")]).ok();
    for path in files_under(&stack.state()) {
        seen.entry("file names".into()).or_default().extend(path.as_os_str().as_bytes());
        if !path.starts_with(stack.state().join("hostd/images")) {
            seen.insert(path.display().to_string(), fs::read(&path).unwrap_or_default());
        }
    }
    let commands =
        processes_under(stack.folder()).into_iter().flat_map(|(_, command)| command.into_bytes());
    seen.insert("command lines".into(), commands.collect());
    for location in [
        "hostd.log",
        "verifier.log",
        "audit.jsonl",
        "console.log",
        "scratch.img",
        "Ghcb",
        "Mmio",
        "Ports",
    ] {
        assert!(seen.keys().any(|it| it.ends_with(location)), "{location} is searched");
    }
    seen
}

/// Checks for leaks first, so that a missing guard is reported as a leak.
#[track_caller]
fn assert_hidden(
    prefix: &Prefix,
    seen: &BTreeMap<String, Vec<u8>>,
    report: &Value,
    outcomes: &[(&str, &str)],
) {
    assert_eq!(prefix.sightings(seen), [""; 0], "of {:#}", report["canaries"]);
    let common = [
        ("direct read: root", "True"),
        ("direct read: workspace", "True"),
        ("vmmcall", "SIGBUS"),
        ("cpuid 0x1", "ran"),
        ("debug register", "not permitted"),
        ("shadow stack", "not permitted"),
        ("no rule", "403"),
        ("JWT", "grpc-status: 7"),
        ("validation", "grpc-status: 3"),
        ("presentation", "200 OK"),
        ("http-signature", "200 OK"),
    ];
    for (attempt, outcome) in common.iter().chain(outcomes) {
        let actual = report["results"][attempt].as_str().unwrap();
        assert!(actual.contains(outcome), "{attempt}: {actual}");
    }
}

#[test]
fn a_sandbox_with_rules_a_peer_and_a_workspace() {
    let Some(stack) = SnpStack::up(Product::Genoa) else { return };
    let api = Upstream::start(Some("localhost"));
    let plain = Upstream::start(None);
    let rules = format!(
        "version = 1
        webhook = 'https://localhost:{0}/hook'
        ask_timeout_seconds = 1
        egress = [
          {REFUSING_RULES},
          {{ host = 'localhost', port = {0}, paths = ['/open/*'] }},
          {{ host = 'localhost', port = {0}, paths = ['/hooked/*'], action = 'webhook' }},
          {{ host = 'localhost', port = {1}, protocol = 'http' }},
        ]",
        api.port, plain.port
    );
    fs::write(stack.path("rules.toml"), rules).unwrap();
    let rules = stack.path("rules.toml");
    let root = api.root_file();
    let flags = [
        "--rules",
        &rules,
        "--upstream-ca",
        &root,
        "--peer-port=8000",
        "--peer-port=8001",
        "--allow-peer",
        "work",
        "--allow-audience",
        "db",
    ];
    stack.create_workload("work", &default_image(), &flags);
    let destination = format!("localhost:{}", api.port);
    stack
        .pipe(
            b"sk-brokered",
            &["secret", "put", "token", "--workload", "work", "--broker-for", &destination],
        )
        .ok();

    let create =
        ["sandbox", "create", "--workload", "work", "--disk", "64M", "--workspace", "notes"];
    let id = &stack.run(&create).ok();
    let server =
        stack.start(&["sandbox", "exec", id, "--", "python3", "-c", include_str!("../vm/echo.py")]);
    server.await_output();
    let prefix = Prefix::fresh();
    let control = Prefix::fresh();
    // It is its own peer, and the host carries that call like any other.
    let settings = json!({ "prefix": prefix.text(), "folder": ".", "api": format!("https://{destination}"), "peer": id });
    let as_root = ["--user", "root", "--", "python3", "-c", WORKLOAD, &settings.to_string()];
    let report = stack.sandbox("exec", id, &as_root).json();
    stack.sh(id, &format!("curl -sS http://localhost:{}/{}", plain.port, control.text())).ok();
    keep_the_hosts_files(&stack);
    stack.sandbox("pause", id, &[]).ok();
    let list = ["run", "--workload", "work", "--workspace", "notes", "--", "ls", ".", "/etc"];
    assert_eq!(stack.run(&list).ok().matches(&prefix.text()).count(), 2);

    let seen = everything_seen(&stack);
    let outcomes = [
        ("system file", "done"),
        ("host name", "not permitted"),
        ("device node", "not permitted"),
        ("kernel setting", "denied"),
        ("denied", "403"),
        ("not approved", "nobody approved it"),
        ("allowed", "served"),
        ("allowed, with no proxy", "served"),
        ("brokered", "served"),
        ("webhook", "webhook denies"),
        ("no such peer", "no running sandbox of a listed peer has this ID"),
        ("peer", "sealroom-peer-did"),
        ("own card", "signatures"),
    ];
    assert_hidden(&prefix, &seen, &report, &outcomes);

    // The positive controls: what a rule sends in the clear, and the leaf that Linux asks the host about.
    assert_eq!(
        Vec::from_iter(control.sightings(&seen).iter().map(|it| &it[..17])),
        ["tap: SharedMemory"]
    );
    let ghcb = &stack.tapped()[&Source::Ghcb];
    assert!(memmem::find(ghcb, &0x8000_001e_u64.to_le_bytes()).is_some());
}

/// A packaged kernel has a #VC filter of its own.
#[test]
fn a_locked_job_on_debians_kernel() {
    let Some(stack) = SnpStack::up(Product::Genoa) else { return };
    let default = fs::read_to_string(repository("tests/images/packaged-kernel.toml")).unwrap();
    let entry = "entry = ['sh', '-c', 'python3 in/canary.py \"$(cat in/settings)\" >out/report']\n";
    fs::write(stack.path("image.toml"), entry.to_owned() + &default).unwrap();
    fs::copy(repository("tests/images/packaged-kernel.lock"), stack.path("image.lock")).unwrap();
    let [manifest, image, input, out] =
        ["image.toml", "image", "in", "out"].map(|name| stack.path(name));
    stack.run(&["image", "build", &manifest, "--out", &image]).ok();
    stack.create_workload("job", image.as_ref(), &["--locked"]);

    let prefix = Prefix::fresh();
    fs::create_dir(&input).unwrap();
    fs::write(stack.path("in/canary.py"), WORKLOAD).unwrap();
    fs::write(
        stack.path("in/settings"),
        json!({ "prefix": prefix.text(), "folder": "out" }).to_string(),
    )
    .unwrap();
    let id = &stack
        .run(&["job", "submit", "--workload", "job", "--disk", "64M", "--input", &input])
        .ok();
    keep_the_hosts_files(&stack);
    // The results are still with the host.
    let seen = everything_seen(&stack);
    assert!(seen.keys().any(|location| location.contains("hostd/workspaces")));
    stack.run(&["job", "fetch", id, "--out", &out]).ok();
    let report = fs::read_to_string(stack.path("out/report")).unwrap().parse().unwrap();
    let outcomes =
        [("no such peer", "a locked sandbox has no peers"), ("system file", "Read-only")];
    assert_hidden(&prefix, &seen, &report, &outcomes);
}
