//! The build machine's pip, which chooses and downloads wheels from the index that it is set to.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::{Target, Wanted, Wheel};
use crate::cache::{self, Store};
use crate::error::{BuildError, WithPath};
use crate::scratch::Scratch;
use crate::{Progress, tool};

/// pip evaluates markers such as `python_version < "3.12"` by the Python that runs it, whatever
/// `--python-version` says.
///
/// `--only-binary` does not apply to a wheel's `Requires-Dist: NAME @ URL`: even a dry run would
/// fetch that source and run its build script. No option prevents it, so the step that does both is
/// wrapped. A pip that lacks any of these names fails here.
const GUARDED_PIP: &str = r#"
import platform, runpy, sys
minor = sys.argv.pop(1)
platform.python_version = lambda: f"3.{minor}.99"
platform.python_version_tuple = lambda: ("3", minor, "99")

from pip._internal.exceptions import InstallationError
from pip._internal.operations.prepare import RequirementPreparer
from pip._internal.req import InstallRequirement
prepare = RequirementPreparer.prepare_linked_requirement

def guarded(self: RequirementPreparer, req: InstallRequirement, *rest: object, **named: object) -> object:
    if req.original_link or not req.link.is_wheel:
        raise InstallationError(f"expected a wheel from the index, found an address for {req.name}")
    return prepare(self, req, *rest, **named)

RequirementPreparer.prepare_linked_requirement = guarded
runpy.run_module("pip", run_name="__main__")
"#;

pub(super) fn resolve(wanted: &Wanted) -> Result<Vec<Wheel>, BuildError> {
    let task = "choose wheels for the Python requirements";
    let lines: Vec<_> = wanted.requirements.iter().map(|it| it.as_str()).collect();
    let action = ["install", "--dry-run", "--ignore-installed", "--target=unused", "--report=-"];
    let report = run(&action, &wanted.target, &lines.join("\n"), None, task)?;
    let report: Value = serde_json::from_slice(&report).map_err(|it| tool::failure(task, it))?;
    let chosen =
        report["install"].as_array().ok_or_else(|| tool::failure(task, "pip gave no report"))?;
    let read = |item: &Value| {
        wheel_of(&item["download_info"]).ok_or_else(|| {
            let name = &item["metadata"]["name"];
            tool::failure(task, format_args!("expected a wheel with a SHA-256 for {name}"))
        })
    };
    let mut wheels = chosen.iter().map(read).collect::<Result<Vec<_>, _>>()?;
    wheels.sort_by_key(Wheel::name);
    Ok(wheels)
}

fn wheel_of(download: &Value) -> Option<Wheel> {
    let file = download["url"].as_str()?.rsplit('/').next()?;
    let archive = &download["archive_info"];
    let digest = archive["hashes"]["sha256"]
        .as_str()
        .or_else(|| archive["hash"].as_str()?.strip_prefix("sha256="))?;
    let file = file.replace("%2B", "+").replace("%21", "!");
    Some(Wheel { file: file.try_into().ok()?, sha256: digest.parse().ok()? })
}

/// The wheel's file, checked against the pinned digest.
pub(super) fn fetch(
    store: &Store<'_>,
    wheel: &Wheel,
    target: &Target,
) -> Result<PathBuf, BuildError> {
    let entry = store.entry("wheels", wheel, |entry| {
        store.report(Progress::DownloadingWheel(wheel.file.as_str()));
        let name = wheel.name();
        let version = wheel.version();
        let pinned = format!("{name}=={version} --hash=sha256:{}", wheel.sha256);
        let task = format!("download {name} {version}");
        run(&["download", "--no-deps"], target, &pinned, Some(entry), &task).map(drop)
    })?;
    cache::checked(entry.join(wheel.file.as_str()), wheel.sha256)
}

fn run(
    action: &[&str],
    target: &Target,
    requirements: &str,
    destination: Option<&Path>,
    task: &str,
) -> Result<Vec<u8>, BuildError> {
    // An empty folder, so that nothing here is taken for a module or a requirement.
    let folder = Scratch::temporary()?;
    fs::write(folder.path().join("requirements.txt"), requirements).with_path(folder.path())?;
    let minor = target.python_minor;
    let mut pip = Command::new("python3");
    pip.current_dir(folder.path()).args(["-c", GUARDED_PIP, &minor.to_string()]).args(action);
    pip.args(["--quiet", "--no-input", "--disable-pip-version-check", "--only-binary=:all:"]);
    // The base's patch level is not known, and is taken to be the latest.
    pip.args(["--implementation=cp", &format!("--python-version=3.{minor}.99")]);
    pip.args(target.platforms().iter().map(|platform| format!("--platform={platform}")));
    pip.arg("--requirement=requirements.txt");
    if let Some(destination) = destination {
        pip.arg("--dest").arg(destination);
    }
    tool::run(&mut pip, task)
}
