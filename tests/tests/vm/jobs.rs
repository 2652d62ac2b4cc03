//! The example job, and its receipt.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use sealroom_tests::{Run, Stack, built, eventually, in_ci_or_soak, signal};
use serde_json::{Value, json};

use crate::scenarios::each_of;

fn example() -> (Stack, String) {
    let stack = Stack::up();
    let image = built("images/example-job").into_os_string().into_string().unwrap();
    stack.run(&["workload", "create", "study", "--image", &image, "--locked"]).ok();
    fs::create_dir_all(stack.path("in/ward 2")).unwrap();
    fs::write(stack.path("in/ward 2/ages.CSV"), "\u{feff}name;age\r\n\r\n\"a;\nb\";30\r\nc;50\r\n")
        .unwrap();
    fs::write(stack.path("in/notes.txt"), "").unwrap();
    (stack, image)
}

/// Restarts hostd with no storage quota, so that no job can finish.
fn fill_storage(stack: &Stack) -> Run {
    stack.restart_hostd(Signal::TERM, |config| {
        config.replace("[[tenant]]", "[[tenant]]\nmax_stored_mib = 0")
    })
}

#[test]
fn a_receipt_holds_only_for_its_own_files_image_and_domain() {
    let (stack, image) = example();
    let [input, out, receipt, trust] =
        ["in", "out", "out/receipt.cose", "state/trust.pem"].map(|name| stack.path(name));
    let run = |out: &str| {
        stack.run(&["job", "run", "--workload", "study", "--input", &input, "--out", out])
    };
    let outcome = run(&out);
    assert!(
        outcome.stderr.contains("Summarised 1 CSV files.") && outcome.stderr.contains("simulated"),
        "{}",
        outcome.stderr
    );
    outcome.ok();
    let summary: Value =
        fs::read_to_string(stack.path("out/summary.json")).unwrap().parse().unwrap();
    let columns = json!([{ "name": "name", "filled": 2 }, { "name": "age", "filled": 2, "min": 30.0, "max": 50.0, "mean": 40.0 }]);
    assert_eq!(summary, json!({ "ward 2/ages.CSV": { "rows": 2, "columns": columns } }));
    assert!(crate::stored(&stack).is_empty() && stack.processes("qemu-system").is_empty());
    run(&out).fails("is not empty");

    let other = Stack::on_the_chip_of(&stack, "other.test");
    stack.dev("down").ok();
    let verify = |trust: &str, image: &str| {
        let outcome = stack.run(&[
            "receipt", "verify", &receipt, "--trust", trust, "--input", &input, "--output", &out,
            "--image", image,
        ]);
        (outcome.code.unwrap(), String::from_utf8(outcome.stdout).unwrap() + &outcome.stderr)
    };
    let (code, text) = verify(&trust, &image);
    assert!(code == 0 && text.contains("simulated") && text.contains(", locked"), "{text}");
    assert_eq!(verify(&trust, built("images/default").to_str().unwrap()).0, 1);
    assert_eq!(verify(&other.path("state/trust.pem"), &image).0, 1);
    stack.run(&["receipt", "verify", &receipt]).fails("any code can sign");
    stack.run(&["receipt", "verify", &receipt, "--trust", &trust]).ok();
    assert!(
        stack.run(&["receipt", "verify", &receipt, "--image", &image]).code > Some(2),
        "simulated evidence is not AMD's"
    );
    for name in ["in/ward 2/ages.CSV", "out/summary.json", "out/receipt.cose"] {
        let whole = fs::read(stack.path(name)).unwrap();
        let mut changed = whole.clone();
        *changed.last_mut().unwrap() ^= 1;
        fs::write(stack.path(name), changed).unwrap();
        let (code, text) = verify(&trust, &image);
        assert!(code == 3 && text.contains(name.split_once('/').unwrap().1), "{text}");
        fs::write(stack.path(name), whole).unwrap();
    }
}

#[test]
fn a_job_that_no_host_knows_has_failed_only_once_it_is_silent() {
    let (stack, _) = example();
    let _hostd = fill_storage(&stack);
    let id =
        &stack.run(&["job", "submit", "--workload", "study", "--input", &stack.path("in")]).ok();
    stack.start(&["job", "logs", id, "--follow"]).await_text("keeps trying: ");
    signal(stack.only("qemu-system"), Signal::KILL);
    eventually("hostd has forgotten it", || {
        let status = stack.run(&["job", "status", id]);
        status.stderr.contains("the verifier counts as running").then_some(())
    });

    let ten_minutes_on = "import sqlite3, sys
with sqlite3.connect(sys.argv[1], 60) as db:
    db.execute('UPDATE sandboxes SET attested_at = attested_at - 601')";
    let database = stack.path("state/verifier/verifier.db");
    Run::start(Command::new("python3").args(["-c", ten_minutes_on, &database]), b"").finish().ok();
    let status = stack.run(&["job", "status", id, "--json"]).json();
    assert_eq!(status["state"], "failed");
    assert!(status["cause"].as_str().unwrap().contains("has fallen silent"), "{status}");
}

#[test]
fn results_wait_on_the_host_for_the_key_of_their_client() {
    let (stack, _) = example();
    let _hostd = fill_storage(&stack);
    fs::write(
        stack.path("in/large.csv"),
        "number\n".to_owned() + &"12345\n".repeat(in_ci_or_soak(10, 100_000)),
    )
    .unwrap();
    let id =
        &stack.run(&["job", "submit", "--workload", "study", "--input", &stack.path("in")]).ok();
    eventually("it says why it waits", || {
        stack.run(&["job", "status", id]).ok().contains("storage is full").then_some(())
    });
    let _hostd =
        stack.restart_hostd(Signal::KILL, |config| config.replace("max_stored_mib = 0", ""));
    eventually("its VM is gone", || stack.processes("qemu-system").is_empty().then_some(()));

    assert_eq!(stack.run(&["job", "status", id, "--json"]).json()["exit_status"], 0);
    assert_eq!(stack.run(&["job", "logs", id]).ok(), "Summarised 2 CSV files.");
    assert_eq!(crate::audit(&stack, "finished").len(), 1);
    crate::assert_hidden(&stack, "ages.CSV");
    let fetch = || stack.run(&["job", "fetch", id, "--out", &stack.path("out")]);
    for path in
        crate::stored(&stack).into_iter().chain([stack.state().join(format!("jobs/{id}.key"))])
    {
        let whole = fs::read(&path).unwrap();
        let mut changed = whole.clone();
        *changed.last_mut().unwrap() ^= 1;
        fs::write(&path, changed).unwrap();
        fetch().fails("was changed");
        fs::write(&path, whole).unwrap();
    }
    fetch().ok();
    assert!(fs::read_to_string(stack.path("out/summary.json")).unwrap().contains("12345.0"));
}

/// A stack with the workload `script`, whose jobs run their input of that name.
fn scripted() -> Stack {
    let stack = Stack::up();
    let minimal = sealroom_tests::repository("igvm/images/minimal.toml");
    let manifest =
        "entry = ['sh', 'in/script']\n".to_owned() + &fs::read_to_string(&minimal).unwrap();
    fs::write(stack.path("image.toml"), manifest).unwrap();
    fs::copy(minimal.with_extension("lock"), stack.path("image.lock")).unwrap();
    stack.run(&["image", "build", &stack.path("image.toml"), "--out", &stack.path("image")]).ok();
    stack.run(&["workload", "create", "script", "--image", &stack.path("image")]).ok();
    stack
}

fn start_script(stack: &Stack, name: &str, script: &str, flags: &[&str]) -> Run {
    let [input, out] = ["in", "out"].map(|it| stack.path(&format!("{name}/{it}")));
    fs::create_dir_all(&input).and_then(|()| fs::write(format!("{input}/script"), script)).unwrap();
    stack.start(
        &[&["job", "run", "--workload", "script", "--input", &input, "--out", &out], flags]
            .concat(),
    )
}

fn archived(stack: &Stack, name: &str) -> String {
    let archive = stack.path(&format!("{name}/out/sealroom-outputs.tar"));
    Run::start(Command::new("tar").args(["--list", "--verbose", "--file", &archive]), b"")
        .finish()
        .ok()
}

#[test]
fn no_job_loses_an_output_or_passes_for_another() {
    let stack = scripted();
    each_of(scenarios![
        a_link_is_kept_and_a_receipt_needs_the_lock_and_status_0(&stack),
        many_files_go_in_and_come_out(&stack),
        too_many_outputs_are_kept(&stack),
        a_request_id_holds_for_its_own_inputs(&stack),
    ]);
}

fn a_link_is_kept_and_a_receipt_needs_the_lock_and_status_0(stack: &Stack) {
    let outcome =
        start_script(stack, "link", "echo 1 >out/result; ln -s result out/latest; kill -9 $$", &[])
            .finish();
    assert_eq!(outcome.code, Some(137), "{}", outcome.stderr);
    let [out, receipt, trust] =
        ["link/out", "link/out/receipt.cose", "state/trust.pem"].map(|it| stack.path(it));
    let verify = |flags: &[&str]| {
        stack
            .run(
                &[&["receipt", "verify", &receipt, "--trust", &trust, "--output", &out], flags]
                    .concat(),
            )
            .code
            .unwrap()
    };
    assert_eq!(verify(&[]), 1);
    assert_eq!(
        [&["--allow-unlocked"][..], &["--allow-failure"], &["--allow-unlocked", "--allow-failure"]]
            .map(verify),
        [1, 1, 0]
    );
    assert_eq!(fs::read(stack.path("link/out/result")).unwrap(), b"1\n");
    assert!(
        archived(stack, "link").ends_with("latest -> result")
            && outcome.stderr.contains("are in sealroom-outputs.tar")
    );
}

fn many_files_go_in_and_come_out(stack: &Stack) {
    let [input, out] = ["tree/in", "tree/out"].map(|it| stack.path(it));
    for index in 0..100 {
        let folder = format!("{input}/{}/{}", index % 3, index % 7);
        fs::create_dir_all(&folder).unwrap();
        fs::write(format!("{folder}/{index}"), index.to_string().repeat(index * 40)).unwrap();
    }
    start_script(stack, "tree", "cp -r in/. out", &[]).finish().ok();
    let mut diff = Command::new("diff");
    Run::start(diff.args(["-r", "--exclude=receipt.cose", &input, &out]), b"").finish().ok();
}

fn too_many_outputs_are_kept(stack: &Stack) {
    start_script(stack, "many", "cd out; seq 10001 | xargs touch", &[]).finish().ok();
    assert_eq!(archived(stack, "many").lines().count(), 10_001);
}

fn a_request_id_holds_for_its_own_inputs(stack: &Stack) {
    let flags = ["--request-id", "once"];
    let script = "echo begun; sleep 20; echo first >out/result";
    let first = start_script(stack, "first", script, &flags);
    first.await_text("begun");
    signal(first.pid(), Signal::INT);
    assert!(first.finish().stderr.contains("is kept"));
    start_script(stack, "other", "echo other >out/result", &flags)
        .finish()
        .fails("a job with other inputs");
    start_script(stack, "again", script, &flags).finish().ok();
    assert_eq!(fs::read(stack.path("again/out/result")).unwrap(), b"first\n");
}
