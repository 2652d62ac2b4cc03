//! Locked workloads, on an image whose entry command runs the script that it is given.

use std::fs;
use std::os::unix::fs::FileExt;

use sealroom_tests::{Stack, eventually, in_ci_or_soak, repository};

use crate::scenarios::each_of;

const MARKER: &str = "marker-52be0c7d91a3f6e4";

/// A stack with the locked workload `shut` and the unlocked workload `open`, which has the secret `key`.
fn scripted() -> Stack {
    let stack = Stack::up();
    let default = fs::read_to_string(repository("igvm/images/default.toml")).unwrap();
    let entry = "entry = ['sh', '-c', 'until [ -e in/run.sh ]; do sleep 0.2; done; . in/run.sh']\n";
    fs::write(stack.path("image.toml"), entry.to_owned() + &default).unwrap();
    fs::copy(repository("igvm/images/default.lock"), stack.path("image.lock")).unwrap();
    let image = stack.path("image");
    stack.run(&["image", "build", &stack.path("image.toml"), "--out", &image]).ok();
    stack.run(&["workload", "create", "shut", "--image", &image, "--locked"]).ok();
    stack
        .run(&["workload", "create", "open", "--image", &image, "--allow-egress", "api.example"])
        .ok();
    stack.pipe(b"value", &["secret", "put", "key", "--workload", "open"]).ok();
    fs::create_dir(stack.path("in")).unwrap();
    stack
}

fn submit(stack: &Stack, workload: &str, disk: &str, script: &str) -> String {
    fs::write(stack.path("in/run.sh"), script).unwrap();
    stack
        .run(&[
            "job",
            "submit",
            "--workload",
            workload,
            "--memory",
            "256M",
            "--disk",
            disk,
            "--input",
            &stack.path("in"),
        ])
        .ok()
}

fn await_log(stack: &Stack, id: &str, text: &str) {
    stack.start(&["job", "logs", id, "--follow"]).await_text(text);
}

#[test]
fn a_lock_leaves_two_folders_and_a_job_on_a_disk_shows_the_host_nothing() {
    let stack = scripted();
    each_of(scenarios![
        nothing_but_two_folders_is_open(&stack),
        a_job_outgrows_its_memory(&stack),
        a_job_that_ignores_a_changed_disk_gets_no_receipt(&stack),
    ]);
}

fn nothing_but_two_folders_is_open(stack: &Stack) {
    let id = &stack.create("shut").ok();
    let script = &stack.path("run.sh");
    let fetched = &stack.path("fetched");
    let copy = |from: &str, to: &str| {
        stack.run(&[
            "sandbox",
            "cp",
            &from.replace("ID:", &format!("{id}:")),
            &to.replace("ID:", &format!("{id}:")),
        ])
    };
    fs::write(
        script,
        "echo private >private; ln -s ../private out/link; ln -s .. in/up; echo result >out/result",
    )
    .unwrap();
    copy(script, "ID:/workspace/in/run.sh").ok();
    eventually("the script has run", || {
        (copy("ID:out/result", fetched).code == Some(0)).then_some(())
    });

    for (verb, arguments) in [
        ("exec", &["--", "true"][..]),
        ("shell", &[]),
        ("python", &["1"]),
        ("ps", &[]),
        ("watch", &["out"]),
        ("mv", &["private", "out/private"]),
        ("ls", &["/tmp"]),
        ("pause", &[]),
    ] {
        stack.sandbox(verb, id, arguments).fails("this sandbox is locked");
    }
    let mut forwarding = stack.start(&["sandbox", "forward", id, "8000", "--local", "0"]);
    let _connection = std::net::TcpStream::connect(forwarding.first_line()).unwrap();
    forwarding.await_text("this sandbox is locked");
    for path in ["ID:private", "ID:/etc/passwd", "ID:out/../private", "ID:/workspace/outer"] {
        copy(path, fetched).fails("this sandbox is locked");
    }
    copy(script, "ID:out/planted").fails("this sandbox is locked");
    copy("ID:out/link", fetched).fails("Permission denied");
    copy(script, "ID:in/up/planted").fails("ermission denied");
    stack.sandbox("kill", id, &[]).ok();
}

/// Under `make soak` it reads and writes four times its memory.
fn a_job_outgrows_its_memory(stack: &Stack) {
    let mib = in_ci_or_soak(4, 1024);
    let data = stack.path("in/data");
    fs::write(&data, format!("{MARKER:31}\n").repeat(mib << 15)).unwrap();
    let script = "cp in/data out/copy; ln -s /run/secrets/key out/link; : >out/receipt.cose; sync; echo copied; sleep 4; exit 3";
    let id = &submit(stack, "open", &format!("{}M", 2 * mib + 64), script);
    fs::hard_link(crate::scratch_disk(stack), stack.path("state/kept.img")).unwrap();
    let ended = |outcome: &sealroom_tests::Outcome| {
        ["was killed", "not running", "hung up", "lost the connection"]
            .iter()
            .any(|words| outcome.stderr.contains(words))
    };
    for (outcome, cause) in [
        (stack.sh(id, "true"), "this sandbox is locked"),
        (
            stack.run(&["sandbox", "cp", &stack.path("in/run.sh"), &format!("{id}:in/late")]),
            "closed to changes",
        ),
    ] {
        assert!(outcome.stderr.contains(cause) || ended(&outcome), "{}", outcome.stderr);
    }

    let out = &stack.path("out");
    assert_eq!(
        stack.run(&["job", "fetch", id, "--wait", "--out", out, "--json"]).json()["exit_status"],
        3
    );
    assert!(fs::read(stack.path("out/copy")).unwrap() == fs::read(&data).unwrap());
    assert!(fs::exists(stack.path("out/sealroom-outputs.tar")).unwrap(), "it holds the link");
    crate::assert_hidden(stack, MARKER);

    let receipt = stack.path("out/receipt.cose");
    let trust = stack.path("state/trust.pem");
    let image = stack.path("image");
    let verify = |more: &[&str]| {
        stack.run(
            &[
                &[
                    "receipt",
                    "verify",
                    &receipt,
                    "--trust",
                    &trust,
                    "--output",
                    out,
                    "--image",
                    &image,
                    "--json",
                    "--allow-failure",
                ],
                more,
            ]
            .concat(),
        )
    };
    assert_eq!(verify(&[]).code, Some(1), "its workload is not locked");
    let statement = &verify(&["--allow-unlocked"]).json()["statement"];
    assert_eq!(
        (&statement["secrets"][0], &statement["egress"][0]["rules"][0]["host"]),
        (&"key".into(), &"api.example".into())
    );
    fs::remove_file(data).and_then(|()| fs::remove_file(stack.path("state/kept.img"))).unwrap();
    stack.run(&["job", "remove", id]).ok();
    assert!(crate::stored(stack).is_empty());
}

fn a_job_that_ignores_a_changed_disk_gets_no_receipt(stack: &Stack) {
    let script = "yes | head -c 1000000 >file; sync; echo written; while dd if=file iflag=direct bs=1M of=out/copy 2>/dev/null; do sleep 1; done";
    let id = &submit(stack, "shut", "16M", script);
    await_log(stack, id, "written");
    fs::File::options()
        .write(true)
        .open(crate::scratch_disk(stack))
        .unwrap()
        .write_all_at(&vec![0; 16 << 20], 0)
        .unwrap();
    stack
        .run(&["job", "fetch", id, "--wait", "--out", &stack.path("none")])
        .fails("the host has changed or failed the scratch disk");
    assert_eq!(stack.run(&["job", "status", id, "--json"]).json()["state"], "failed");
}

#[test]
fn a_job_does_not_fail_on_the_word_of_its_host() {
    let stack = &scripted();
    let input = stack.path("in");
    let out = stack.path("none");
    fs::write(stack.path("in/run.sh"), "echo asleep; sleep 1000").unwrap();
    let run = stack.start(&["job", "run", "--workload", "shut", "--input", &input, "--out", &out]);
    run.await_text("asleep");
    let claim = crate::audit(stack, "claimed").pop().unwrap();
    let id = claim["sandbox"].as_str().unwrap();
    // Without the verifier, only its VM is stopped.
    stack.kill("sealroom-verifier");
    stack
        .run(&["job", "remove", id])
        .fails("not revoked, though hostd says that its VM is stopped");
    stack.dev("up").ok();
    eventually("the host denies it", || {
        let status = stack.run(&["job", "status", id]);
        assert!(!String::from_utf8_lossy(&status.stdout).contains("failed"));
        status.stderr.contains("which the verifier counts as running").then_some(())
    });
    stack.sandbox("kill", id, &[]).ok();
    run.finish().fails("is kept");
    assert_eq!(stack.run(&["job", "status", id, "--json"]).json()["state"], "failed");
}
