//! Folders of reports.

use std::fs;

use sealroom_fake_amd::{Guest, Model};
use serde_json::{Value, json};

use crate::scene::{CHAIN, Run, Scene, chip, guest};

const VERIFY: &str = "verify in --trust ark.der --cert ask.der --policy right.toml";

fn statuses(run: &Run) -> Value {
    let document = run.json();
    let reports = document["reports"].as_array().unwrap().iter();
    reports.map(|each| (each["file"].as_str().unwrap(), each["status"].clone())).collect()
}

#[test]
fn the_worst_report_gives_the_status() {
    let scene = Scene::new();
    scene.write("in/vcek.der", scene.chip.leaf_der());
    scene.write("in/case.json", r#"{"genuine": true}"#);
    scene.run(VERIFY).exits(2).notes("found no report").notes("ignored in/case.json");

    let valid = scene.chip.sign(&guest());
    let other_chip = chip(Model { chip_id: [1; 64], ..Model::default() });
    for (name, bytes, status) in [
        ("in/e", valid.to_vec(), 0),
        ("in/d", scene.chip.sign(&Guest::default()).to_vec(), 1),
        ("in/c", other_chip.sign(&guest()).to_vec(), 4),
        ("in/b", valid[..99].to_vec(), 2),
        ("in/a", fs::read(scene.path("changed.bin")).unwrap(), 3),
    ] {
        scene.write(name, bytes);
        scene.run(VERIFY).exits(status);
    }
    let lines = "REFUSED (simulated) in/d: measurement\nACCEPTED (simulated) in/e\n";
    scene
        .run(VERIFY)
        .prints(lines)
        .prints("Reports: 5 (1 accepted, 1 refused, 1 undecided, 1 unreadable, 1 not genuine)");
    let run = scene.run(&format!("{VERIFY} --json"));
    assert_eq!(statuses(&run), json!({ "in/a": 3, "in/b": 2, "in/c": 4, "in/d": 1, "in/e": 0 }));
    let summary = &run.json()["summary"];
    assert_eq!([&summary["reports"], &summary["simulated"], &summary["ignored"]], [5, 4, 1]);
}

#[test]
fn each_report_finds_its_own_leaf_among_more_than_a_set_holds() {
    let scene = Scene::new();
    for index in 1..=40 {
        let mut model = Model { chip_id: [index % 20 + 1; 64], ..Model::default() };
        model.tcb.snp += index;
        let chip = chip(model);
        scene.write(&format!("in/{index}.bin"), chip.sign(&guest()));
        scene.write(&format!("in/{}.der", 41 - index), chip.leaf_der());
    }
    scene.write("in/ask.der", scene.chip.intermediate_der());
    scene.run("verify in --trust ark.der --policy right.toml").exits(0).prints("40 accepted");
}

#[test]
fn a_lone_report_is_checked_against_the_leaf_beside_it_even_if_that_does_not_fit() {
    let scene = Scene::new();
    scene.write("in/report.bin", scene.chip.sign(&guest()));
    scene.write("in/vcek.der", chip(Model { chip_id: [1; 64], ..Model::default() }).leaf_der());
    scene.run(VERIFY).exits(3).prints("chip_binding");
}

#[test]
fn a_damaged_file_is_never_skipped_and_other_files_are_named() {
    let scene = Scene::new();
    let report = scene.chip.sign(&guest());
    scene.write("in/0001.BIN", "");
    scene.write("in/report-2.txt", "connection refused");
    scene.write("in/three", hex::encode(report).replacen('0', "?", 1));
    scene.write("in/vcek", &scene.chip.leaf_der()[..700]);
    for other in ["report.md", "._report.bin", "notes\x1b[2J.txt"] {
        scene.write(&format!("in/{other}"), "some words");
    }
    let run =
        scene.run(&format!("{VERIFY} --json")).exits(2).notes("ignored in/notes\\u{1b}[2J.txt");
    assert_eq!(
        statuses(&run),
        json!({ "in/0001.BIN": 2, "in/report-2.txt": 2, "in/three": 2, "in/vcek": 2 })
    );
    assert_eq!(run.json()["summary"]["ignored"], 3);
}

#[cfg(unix)]
#[test]
fn link_loops_pipes_and_deep_trees_end() {
    use std::os::unix::fs::symlink;

    let scene = Scene::new();
    let deep = format!("in{}", "/d".repeat(33));
    scene.write(&format!("{deep}/report.bin"), "");
    for (target, link) in [(".", "in/up"), ("self", "in/self"), ("../report.bin", "in/linked")] {
        symlink(target, scene.path(link)).unwrap();
    }
    assert!(
        std::process::Command::new("mkfifo").arg(scene.path("in/pipe")).status().unwrap().success()
    );
    let run = scene
        .run(&format!("{VERIFY} --cert vcek.der --json"))
        .notes("in/up: a link")
        .notes("in/pipe: not a regular");
    assert_eq!(statuses(&run), json!({ deep: 2, "in/linked": 0, "in/self": 2 }));
}

/// 300 reports against 3,000; with `SEALROOM_SOAK=1`, 1,000 against 10,000.
#[cfg(target_os = "linux")]
#[test]
fn ten_times_the_reports_take_no_more_than_half_again_the_memory() {
    use std::io::{BufRead, BufReader};
    use std::process::Stdio;

    let scene = Scene::new();
    let report = scene.chip.sign(&guest());
    let peak = |count: usize| -> usize {
        (0..count).for_each(|index| scene.write(&format!("in/{index}.bin"), report));
        let mut command = scene.command(&format!("verify in {CHAIN} --policy right.toml --json"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        // The last fifty results overfill the pipe, so the command is still there to be measured.
        assert!(lines.nth(count - 50).is_some());
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        assert!(lines.last().unwrap().unwrap().contains(&format!("\"accepted\":{count},")));
        let progress = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
        assert!(count < 1000 || progress.contains("1000 reports so far"));
        let (_, peak) = status.split_once("VmHWM:").unwrap();
        peak.split_whitespace().next().unwrap().parse().unwrap()
    };
    let count = if std::env::var_os("SEALROOM_SOAK").is_some_and(|value| value == "1") {
        1000
    } else {
        300
    };
    let few = peak(count);
    let many = peak(10 * count);
    assert!(2 * many <= 3 * few, "{few} KiB, then {many} KiB");
}
