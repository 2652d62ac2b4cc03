//! Which way crates import, and what each program links.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use sealroom_tests::{Run, repository};
use serde_json::Value;

/// A folder imports only from itself and from those before it.
const FOLDERS: [&str; 12] = [
    "common",
    "appraisal",
    "identity",
    "proto",
    "igvm",
    "verifier",
    "guest-attester",
    "hostd",
    "sdk",
    "cli",
    "tests",
    "benches",
];
/// Nothing imports these.
const PROGRAMS: &str = "attester cli hostd proxy python simulator snp-preload verifier vmm";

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

/// `package` links exactly our crates in `own`, and none of the third-party crates in `never`.
fn assert_links(package: &str, own: &str, never: &str) {
    let (ours, mut others) = linked(package);
    assert_eq!(ours.join(" "), own, "{package}");
    others.retain(|name| lists(never, name));
    assert_eq!(others, [""; 0], "{package}");
}

/// Each of our crates: its name, its folder, and its dependencies as Cargo describes them.
fn crates() -> Vec<(String, Vec<String>, Vec<Value>)> {
    let metadata: Value = cargo("metadata --format-version 1 --no-deps").parse().unwrap();
    let describe = |package: &Value| {
        let manifest = Path::new(package["manifest_path"].as_str().unwrap());
        let folder = manifest.parent().unwrap().strip_prefix(repository("")).unwrap();
        (
            own_name(package).unwrap().to_owned(),
            folder.iter().map(|it| it.to_str().unwrap().to_owned()).collect(),
            package["dependencies"].as_array().unwrap().clone(),
        )
    };
    metadata["packages"].as_array().unwrap().iter().map(describe).collect()
}

fn own_name(package: &Value) -> Option<&str> {
    package["name"].as_str()?.strip_prefix("sealroom-")
}

#[test]
fn folders_import_one_way() {
    let crates = crates();
    let rank = |name: &str| {
        let (_, folder, _) = crates.iter().find(|(it, ..)| it == name).unwrap();
        FOLDERS.iter().position(|it| *it == folder[0]).unwrap()
    };
    for (name, _, dependencies) in &crates {
        for dependency in dependencies {
            let Some(import) = own_name(dependency) else { continue };
            let is_test_support = import == "tests" && dependency["kind"] == "dev";
            assert!(is_test_support || rank(import) <= rank(name), "{name} imports {import}");
            assert!(!lists(PROGRAMS, import), "{name} imports the program {import}");
        }
    }
}

/// The main crate of a top folder takes that folder's name.
#[test]
fn each_crate_is_named_after_its_folder() {
    for (name, folder, _) in crates() {
        assert!(folder.len() <= 2 && folder.contains(&name), "{name} is in {folder:?}");
    }
}

/// Its modules form no cycle, so each can be read before those that use it.
#[test]
fn the_modules_of_hostd_import_one_way() {
    let source = repository("hostd/daemon/src");
    let module_of = |file: &Path| {
        let path = file.strip_prefix(&source).unwrap().with_extension("");
        path.iter().next().unwrap().to_str().unwrap().to_owned()
    };
    let mut imports = BTreeMap::<String, BTreeSet<String>>::new();
    for file in sealroom_tests::files_under(&source) {
        let text = std::fs::read_to_string(&file).unwrap();
        let product = text.split("#[cfg(test)]").next().unwrap();
        let statements =
            product.split("crate::").skip(1).map(|rest| match rest.strip_prefix('{') {
                Some(group) => group.split(';').next().unwrap(),
                None => rest.split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap(),
            });
        let names =
            statements.flat_map(|it| it.split(|it: char| !it.is_alphanumeric() && it != '_'));
        imports.entry(module_of(&file)).or_default().extend(names.map(str::to_owned));
    }
    while let Some(leaf) = (imports.iter())
        .find(|(own, used)| used.iter().all(|it| it == *own || !imports.contains_key(it)))
        .map(|(own, _)| own.clone())
    {
        imports.remove(&leaf);
    }
    assert_eq!(Vec::from_iter(imports.keys()), [""; 0], "these are in a cycle, or import one");
}

#[test]
fn the_host_links_nothing_that_opens_a_secret() {
    assert_links(
        "hostd",
        "boot-layout channel hostd identity image proto qemu rpc rules util",
        "cryptoki rusqlite tokio-postgres",
    );
    assert_links("vmm", "boot-layout image util vmm", "aws-lc-rs rustls tokio");
}

#[test]
fn the_attester_links_no_parser_of_the_workloads_traffic() {
    assert_links(
        "attester",
        "appraisal attester channel credentials guest-boot guest-contract handshake identity ipc proto prover receipt rpc \
         rules sealed util",
        "clap httparse object_store reqwest rusqlite sev simple-dns ssi tracing-subscriber ureq",
    );
}

#[test]
fn the_proxy_links_nothing_that_opens_a_workspace() {
    assert_links(
        "proxy",
        "agents appraisal channel credentials egress guest-contract handshake identity ipc peer policy proto prover proxy rpc \
         rules util",
        "clap object_store reqwest rusqlite sev ssi tracing-subscriber ureq",
    );
}

#[test]
fn the_auditors_build_links_nothing_of_a_host() {
    assert_links(
        "cli --no-default-features",
        "agents appraisal audit boot-layout cli credentials evidence handshake https identity image image-inspect kds offline ovmf \
         policy proto receipt reference rpc rules sdk sealed util",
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
