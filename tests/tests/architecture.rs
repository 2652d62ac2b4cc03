//! Which way crates import, and what each program links.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

use std::collections::BTreeSet;
use std::process::Command;

use sealroom_tests::{Run, repository};

/// A crate imports only from its own layer and earlier ones.
const LIBRARIES: [&str; 4] = [
    "formats boot-layout appraisal evidence fake-amd fake-kds kds web identity credentials receipt judge rules sealed \
     proto rpc channel image image-build image-inspect ovmf reference guest-boot qemu snp-model audit",
    "handshake peer egress",
    "sdk",
    "tests",
];
/// Nothing imports these. Each goes with the last layer that it may import.
const PROGRAMS: [(&str, usize); 3] = [
    ("attester hostd simulator snp-preload verifier vmm", 1),
    ("cli python", 2),
    ("benches fuzz", 3),
];

fn cargo(arguments: &str) -> String {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(arguments.split(' ')).args(["--locked", "--offline"]).current_dir(repository(""));
    Run::start(&mut cargo, b"").finish().ok()
}

fn lists(names: &str, name: &str) -> bool {
    names.split(' ').any(|it| it == name)
}

/// Our own crates in a program, and other people's.
fn linked(package: &str) -> (Vec<String>, Vec<String>) {
    let tree = cargo(&format!(
        "tree --edges normal,no-proc-macro --prefix none --package sealroom-{package}"
    ));
    let names: BTreeSet<_> = tree.lines().filter_map(|line| line.split(' ').next()).collect();
    let own = names.iter().filter_map(|name| name.strip_prefix("sealroom-"));
    let others = names.iter().filter(|name| !name.starts_with("sealroom-"));
    (own.map(str::to_owned).collect(), others.map(ToString::to_string).collect())
}

fn assert_links(package: &str, own: &str, never: &str) {
    let (ours, mut others) = linked(package);
    assert_eq!(ours.join(" "), own, "{package}");
    others.retain(|name| lists(never, name));
    assert_eq!(others, [""; 0], "{package}");
}

#[test]
fn crates_import_one_way() {
    let metadata: serde_json::Value =
        cargo("metadata --format-version 1 --no-deps").parse().unwrap();
    let own =
        |it: &serde_json::Value| Some(it["name"].as_str()?.strip_prefix("sealroom-")?.to_owned());
    let layer = |name: &str| LIBRARIES.iter().position(|names| lists(names, name));
    for package in metadata["packages"].as_array().unwrap() {
        let name = own(package).unwrap();
        let last = layer(&name).or(PROGRAMS.iter().find(|it| lists(it.0, &name)).map(|it| it.1));
        assert!(last.is_some(), "{name} needs a layer");
        let imports = package["dependencies"].as_array().unwrap().iter();
        for import in imports.filter(|it| it["kind"] != "dev").filter_map(own) {
            assert!(layer(&import).is_some() && layer(&import) <= last, "{name} imports {import}");
        }
    }
}

#[test]
fn the_host_links_nothing_that_opens_a_secret() {
    assert_links(
        "hostd",
        "boot-layout channel formats hostd identity image proto qemu rpc rules",
        "cryptoki rusqlite tokio-postgres",
    );
    assert_links("vmm", "boot-layout formats image vmm", "aws-lc-rs rustls tokio");
}

#[test]
fn the_guest_links_no_fake_and_no_reader_of_saved_files() {
    assert_links(
        "attester",
        "appraisal attester channel credentials egress formats guest-boot handshake identity peer proto receipt rpc rules sealed",
        "clap object_store reqwest rusqlite sev ssi tracing-subscriber ureq",
    );
}

#[test]
fn the_auditors_build_links_nothing_of_a_host() {
    assert_links(
        "cli --no-default-features",
        "appraisal audit boot-layout cli credentials evidence formats handshake identity image image-inspect judge kds ovmf \
         proto receipt reference rpc rules sdk sealed web",
        "kvm-ioctls landlock rmcp seccompiler sev",
    );
}

/// Cargo gives a feature to all crates once one asks for it. With serde_json's `raw_value`, this key
/// has its string parsed afresh, so a document could nest without limit.
#[test]
fn no_dependency_lets_json_nest_without_limit() {
    let text = r#"{"$serde_json::private::RawValue": "[]"}"#;
    assert!(serde_json::from_str::<serde_json::Value>(text).unwrap().is_object());
}
