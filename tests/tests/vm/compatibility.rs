//! What each version stored or signed still opens. Later versions must keep these passing.

use std::fs;
use std::process::Command;

use sealroom_identity::PublicKey;
use sealroom_image::{Image, Platform};
use sealroom_tests::{Outcome, Postgres, Run, Stack, Verifier, built, repository};

use crate::scenarios::each_of;

fn fixture_of(version: &str, name: &str) -> String {
    repository("tests/fixtures").join(version).join(name).into_os_string().into_string().unwrap()
}

fn fixture(name: &str) -> String {
    fixture_of("v1", name)
}

/// A copy of the fixtures, with no daemon running.
fn copied(version: &str) -> Stack {
    let stack = Stack::empty();
    let mut copy = Command::new("cp");
    Run::start(copy.args(["-r", &fixture_of(version, "."), &stack.path("")]), b"").finish().ok();
    stack
}

/// Runs `sealroom` in the stack's folder, on a line whose words have no spaces.
fn run(stack: &Stack, line: &str) -> Outcome {
    let mut command = stack.command(&Vec::from_iter(line.split(' ')));
    Run::start(command.current_dir(stack.folder()), b"").finish()
}

#[test]
fn a_stack_keeps_its_secrets_workspace_results_bill_and_log() {
    each_of(scenarios![open_stack("v1"), open_stack("v2")]);
}

fn open_stack(version: &str) {
    let stack = copied(version);
    let fixture = |name| fixture_of(version, name);
    // The keys that the anchor (the trust domain's root key) signed last two years.
    stack.verifier(&["renew"]).ok();
    stack.verifier(&["rotate", "--drop-old"]).ok();
    stack.dev("up").ok();
    assert!(stack.host_metric("vcpu_seconds_total", "") > 0.0);

    let job = fs::read_to_string(fixture("job/id")).unwrap();
    run(&stack, &format!("job fetch {} --out fetched", job.trim())).ok();
    let summary = fs::read(stack.path("fetched/summary.json")).unwrap();
    assert_eq!(summary, fs::read(fixture("job/out/summary.json")).unwrap());

    let old = fixture_of("v1", "image");
    stack
        .run(&["workload", "create", "old", "--image", &old])
        .fails("sealroom image build MANIFEST");
    let image = built("images/default");
    stack.run(&["workload", "update", "study", "--image", image.to_str().unwrap()]).ok();
    let id = run(&stack, "sandbox create --workload study --workspace notes").ok();
    let found = ["stat -L -c %a link", "cat link /run/secrets/key"]
        .map(|command| run(&stack, &format!("sandbox exec {id} -- {command}")).ok());
    assert_eq!(found, ["640", "kept\nnewer"]);

    run(&stack, "audit export --out log").ok();
    run(&stack, "audit verify log --checkpoint audit/checkpoint --checkpoint audit/receipt").ok();
}

#[test]
fn a_backup_and_a_postgresql_database_keep_their_secrets_and_log() {
    each_of(scenarios![open_databases("v1"), open_databases("v2")]);
}

fn open_databases(version: &str) {
    let postgres = Postgres::start();
    let fixture = |name: &str| fixture_of(version, name);
    let mut psql = Command::new("psql");
    psql.args(["-v", "ON_ERROR_STOP=1", "-f", &fixture("database/postgres.sql")]);
    Run::start(psql.arg(postgres.connection()), b"").finish().ok();
    let dumped = format!("database.postgres.connection = '{}'", postgres.connection());

    for settings in ["", &dumped] {
        let verifier = Verifier::configured(settings);
        for name in ["master.key", "anchor.key", "trust.pem"] {
            fs::copy(fixture(&format!("state/verifier/{name}")), verifier.path(name)).unwrap();
        }
        if settings.is_empty() {
            verifier.run(&["verifier", "restore", &fixture("database/backup.jsonl")]).ok();
        }
        verifier.run(&["verifier", "renew"]).ok();
        verifier.run(&["verifier", "rotate", "--drop-old"]).ok();
        verifier.issue("rescuer", "administrator");
        let server = verifier.serve();
        verifier.act_as("rescuer", &server);
        verifier.run(&["restore", "confirm"]).ok();
        verifier.run(&["secret", "select", "key", "--workload", "study", "--version", "1"]).ok();
        let rows = verifier.audit(&["--checkpoint", &fixture("audit/checkpoint")]);
        assert_eq!(rows.iter().filter(|row| row["event"] == "secret_stored").count(), 3);
    }
}

#[test]
fn signed_documents_verify_and_configurations_are_read() {
    let stack = copied("v1");
    let time = fs::read_to_string(fixture("identity/time")).unwrap();
    let mut checks = vec![
        "audit verify audit/export.jsonl --checkpoint audit/checkpoint".to_owned(),
        "audit verify audit/receipt".to_owned(),
        "receipt verify job/out/receipt.cose --input job/in --output job/out".to_owned(),
    ];
    checks.extend(["jwt", "cose", "json"].map(|form| {
        format!("credential verify identity/credential.{form} --offline --at {}", time.trim())
    }));
    for check in checks {
        run(&stack, &format!("{check} --trust state/verifier/trust.pem")).ok();
    }
    let document = fs::read(fixture("identity/did.json")).unwrap();
    let did = &serde_json::from_slice::<serde_json::Value>(&document).unwrap()["id"];
    sealroom_credentials::did::Document::parse(&document, did.as_str().unwrap()).unwrap();
    sealroom_rules::Rules::from_toml(&fs::read(fixture("configuration/rules.toml")).unwrap())
        .unwrap();
    run(&stack, "policy check configuration/policy.toml").ok();
    run(&stack, "hostd key --config configuration/hostd.toml").ok();
    sealroom_sdk::Client::from_config(fixture("configuration/client.toml").as_ref()).unwrap();

    // The lock is read and compared before any download, and Debian drops old packages.
    fs::create_dir(stack.path("configuration/example-job")).unwrap();
    fs::write(stack.path("configuration/example-job/summarise.py"), "changed").unwrap();
    run(&stack, "image build configuration/example-job.toml --locked --out built")
        .fails("does not match the manifest's files");
}

#[test]
fn documents_that_state_their_evidence_kind_verify() {
    let stack = copied("v2-evidence-kind");
    let export = fs::read_to_string(stack.path("audit/export.jsonl")).unwrap();
    assert!(export.contains("evidence_kind"));
    for check in [
        "audit verify audit/export.jsonl --checkpoint audit/checkpoint",
        "audit verify audit/receipt",
        "receipt verify job/out/receipt.cose --input job/in --output job/out",
    ] {
        let verdict =
            run(&stack, &format!("{check} --trust state/verifier/trust.pem --json")).json();
        assert_eq!(verdict["evidence_kind"], "simulated", "{check}");
    }
}

#[test]
fn an_image_has_the_digest_that_its_reference_values_give() {
    let signer = PublicKey::load(fixture("image/signer.pem.pub").as_ref()).unwrap();
    let document = fs::read(fixture("image/reference.cose")).unwrap();
    let signed = sealroom_reference::Signed::verify(&document, &[signer]).unwrap();
    let image = Image::open(fixture("image").as_ref()).unwrap();
    let measured = image.measure(Platform::Snp, 1).unwrap();
    assert_eq!(signed.values().measurements(Platform::Snp).next(), Some(measured));
}

#[test]
fn a_host_launches_no_image_of_the_first_version() {
    let stack = Stack::up();
    stack.workload("work", "value");
    let current = Image::open(&built("images/default")).unwrap();
    let old = current.derive(&stack.folder().join("old"), |launch| {
        let line = launch.command_line().replace(" sealroom.revision=3", "");
        launch.with_command_line(&line)
    });
    assert!(old.is_ok());
    run(&stack, "image measure old").ok();
    let message = run(&stack, "sandbox create --workload work --image old").fails("hostd says");
    assert!(message.contains("sealroom image build MANIFEST"), "{message}");
}
