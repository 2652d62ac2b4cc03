//! What an image costs to launch, to rebuild unchanged, and to build with a root file system ten times as large.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

mod support;

use std::fs;
use std::path::Path;
use std::process::Command;

use sealroom_tests::{built, repository};
use serde_json::Value;
use support::{at_most, cost, median};

/// Seconds and peak KiB.
fn build(folder: &Path, manifest: &str) -> (f64, f64) {
    let mut command = Command::new(built("sealroom"));
    command
        .args(["image", "build"])
        .arg(folder.join(manifest))
        .arg("--out")
        .arg(folder.join("out"));
    cost(command.env("SEALROOM_CACHE", folder.join("cache")))
}

fn root_mib(folder: &Path) -> f64 {
    fs::metadata(folder.join("out/root.img")).unwrap().len() as f64 / f64::from(1 << 20)
}

fn measured_kib(folder: &Path) -> f64 {
    let mut command = Command::new(built("sealroom"));
    command.args(["image", "measure", "--json", "--vcpus", "4"]).arg(folder.join("out"));
    let report: Value = serde_json::from_slice(&command.output().unwrap().stdout).unwrap();
    report["measured_bytes"].as_f64().unwrap() / 1024.0
}

fn main() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let default = fs::read_to_string(repository("igvm/images/default.toml")).unwrap();
    for name in ["default", "large"] {
        fs::copy(repository("igvm/images/default.lock"), folder.join(format!("{name}.lock")))
            .unwrap();
    }
    fs::write(folder.join("default.toml"), &default).unwrap();

    let first = build(folder, "default.toml").0;
    let again = median((0..5).map(|_| build(folder, "default.toml").0).collect());
    println!("first build {first:.1} s, rebuild {again:.2} s");
    at_most("rebuild / first build", again / first, 1.0 / 20.0);
    at_most("KiB of measured pages", measured_kib(folder), 128.0);

    // Both start from the downloaded packages alone. The large root has the unpacked base system
    // ten times over, which is a real mix of files. mkfs.erofs is not asked to share equal content.
    let cache = folder.join("cache/v1");
    let base = fs::read_dir(cache.join("bases")).unwrap().map(|it| it.unwrap().path().join("tree"));
    fs::rename(base.into_iter().find(|it| it.is_dir()).unwrap(), folder.join("copy")).unwrap();
    let copies: String = (1..10).map(|n| format!("files.'/opt/{n}'.source = 'copy'\n")).collect();
    fs::write(folder.join("large.toml"), copies + &default).unwrap();
    let [small, large] = ["default.toml", "large.toml"].map(|manifest| {
        for kind in ["bases", "roots", "tools"] {
            fs::remove_dir_all(cache.join(kind)).unwrap();
        }
        let (seconds, kib) = build(folder, manifest);
        println!("root of {:.0} MiB: {seconds:.1} s, {:.0} MiB", root_mib(folder), kib / 1024.0);
        (seconds, kib)
    });
    at_most("time, ten times the root", large.0 / small.0, 12.0);
    at_most("memory, ten times the root", large.1 / small.1, 2.0);
}
