//! A folder of simulated evidence, and the command run in it with no network.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use sealroom_fake_amd::{Blueprint, Factory, FakeAmd, Guest, Model};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const CHAIN: &str = "--trust ark.der --cert vcek.der --cert ask.der";
pub(crate) const SKIPS: &str = "--measurement skip --host-data skip --report-data skip";

static FACTORY: LazyLock<Factory> = LazyLock::new(|| Factory::generate().unwrap());

pub(crate) fn chip(model: Model) -> FakeAmd {
    FACTORY.build(&Blueprint::new(model)).unwrap()
}

pub(crate) fn guest() -> Guest {
    Guest { measurement: [0xab; 48], ..Guest::default() }
}

/// A temporary folder with a simulated chip's certificates, a valid report, a tampered one and two
/// policies.
pub(crate) struct Scene {
    folder: TempDir,
    pub(crate) chip: FakeAmd,
}

impl Scene {
    pub(crate) fn new() -> Self {
        Self::of(Model::default())
    }

    pub(crate) fn of(model: Model) -> Self {
        let scene = Self { folder: TempDir::new().unwrap(), chip: chip(model) };
        let mut changed = scene.chip.sign(&guest());
        changed[0x140] ^= 1;
        scene.write("report.bin", scene.chip.sign(&guest()));
        scene.write("changed.bin", changed);
        scene.write("ark.der", scene.chip.root_der());
        scene.write("ask.der", scene.chip.intermediate_der());
        scene.write("vcek.der", scene.chip.leaf_der());
        for (name, digest) in
            [("right.toml", "AB".repeat(48)), ("wrong.toml", "ab".repeat(47) + "ac")]
        {
            let rules =
                format!("measurement = '{digest}'\nhost_data = 'skip'\nreport_data = 'skip'");
            scene.write(name, format!("version = 1\n[guest]\n{rules}\n"));
        }
        scene
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sealroom"));
        command.current_dir(&self.folder).env("SEALROOM_CACHE", self.path("cache"));
        command.args(arguments.split_whitespace());
        if arguments.starts_with("verify") || arguments.starts_with("policy init") {
            command.arg("--offline");
        }
        command
    }

    pub(crate) fn run(&self, arguments: &str) -> Run {
        Run::of(&mut self.command(arguments))
    }

    pub(crate) fn run_in(&self, folder: &Path, arguments: &str) -> Run {
        Run::of(self.command(arguments).current_dir(folder))
    }

    pub(crate) fn run_fed(&self, arguments: &str, input: &str) -> Run {
        Run::of(self.command(arguments).stdin(File::open(self.path(input)).unwrap()))
    }
}

#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Run {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            status: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in {}", self.stdout);
        self
    }

    /// Asserts that standard error contains `text`.
    #[track_caller]
    pub(crate) fn notes(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in {}", self.stderr);
        self
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    pub(crate) fn failed(&self) -> Vec<String> {
        (self.json()["checks"].as_array().unwrap().iter())
            .filter(|check| check["outcome"] == "failed")
            .map(|check| check["name"].as_str().unwrap().to_owned())
            .collect()
    }
}
