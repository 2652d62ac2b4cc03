//! `sealroom policy init` and `check`. A starter is the policy that `init` writes from a report.

use sealroom_fake_amd::{Guest, Model};
use serde_json::json;

use crate::scene::{CHAIN, Scene, guest};

/// Switches on each line that a starter offers.
pub(crate) fn loosened(starter: &str) -> String {
    let lines = starter
        .lines()
        .map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line));
    lines.collect::<Vec<_>>().join("\n")
}

#[test]
fn a_starter_accepts_its_source_and_no_other_guest() {
    for csp_id in [None, Some("CN=\"cloud\".example".into())] {
        let scene = Scene::of(Model { csp_id, ..Model::default() });
        let starter = scene.run(&format!("policy init --from report.bin {CHAIN}"));
        scene.write("start.toml", starter.exits(0).prints("SIMULATED").stdout);
        scene.run(&format!("verify report.bin {CHAIN} --policy start.toml")).exits(0);
        scene.run("policy check start.toml").exits(0).prints("No rule is looser");

        let other =
            Guest { measurement: [1; 48], host_data: [1; 32], report_data: [1; 64], ..guest() };
        scene.write("other.bin", scene.chip.sign(&other));
        let run = scene.run(&format!("verify other.bin {CHAIN} --policy start.toml --json"));
        assert_eq!(run.failed(), ["measurement", "host_data", "report_data"]);
    }
}

#[test]
fn a_starter_loosens_nothing_but_says_how_to() {
    let mut old = Model::default();
    old.tcb.snp = 3;
    let scene = Scene::of(old);
    scene.write("weak.bin", scene.chip.sign(&Guest { policy: 0xb0000, vmpl: 1, ..guest() }));
    let weaknesses = ["vmpl", "debug", "tcb_floor"];
    let starter = scene
        .run(&format!("policy init --from weak.bin {CHAIN} --json"))
        .exits(0)
        .notes("still refuses")
        .json();
    assert_eq!(starter["failing"], json!(weaknesses));
    let text = starter["policy"].as_str().unwrap();
    let verify = format!("verify weak.bin {CHAIN} --policy start.toml --json");

    scene.write("start.toml", text);
    assert_eq!(scene.run(&verify).failed(), weaknesses);
    scene.write("start.toml", loosened(text));
    scene.run(&verify).exits(0);
    scene.run("policy check start.toml").exits(0).prints("warning: debug is loosened");
    let review = scene.run("policy check start.toml --json").json();
    let keys: Vec<_> =
        review["loosened"].as_array().unwrap().iter().map(|each| &each["key"]).collect();
    assert_eq!(keys, weaknesses);
}

#[test]
fn a_starter_marks_an_unverified_source_and_refuses_a_forged_one() {
    let scene = Scene::new();
    scene.run("policy init --from report.bin").exits(0).prints("UNVERIFIED").notes("UNVERIFIED");
    assert_eq!(scene.run(&format!("policy init --from changed.bin {CHAIN}")).exits(3).stdout, "");
    scene.run("policy init --from vcek.der").exits(2);
}

#[test]
fn a_policy_of_one_measurement_is_guided_to_acceptance() {
    let scene = Scene::new();
    let rule = format!("measurement = '{}'", "ab".repeat(48));
    let verify = format!("verify report.bin {CHAIN} --policy first.toml");
    scene.write("first.toml", &rule);
    scene.run(&verify).exits(2).notes("`version = 1`").notes("under [guest]");
    scene.write("first.toml", format!("version = 1\n{rule}"));
    scene
        .run("policy check first.toml")
        .exits(2)
        .notes("first.toml: line 2")
        .notes("belongs under [guest]");

    scene.write("first.toml", format!("version = 1\n[guest]\n{rule}"));
    assert_eq!(
        scene.run("policy check first.toml --json").json()["unset"],
        json!(["host_data", "report_data"])
    );
    scene
        .run(&verify)
        .exits(1)
        .prints("set host_data to what the host")
        .prints("set report_data to the nonce");
    scene.run(&format!("{verify} --host-data skip --report-data skip")).exits(0);
}
