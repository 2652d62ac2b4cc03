//! Third-party tools and firmware, fetched into `target/peers` on first use.

use std::path::PathBuf;
use std::process::Command;

use crate::{repository, skip};

/// A program in sev-snp-measure's Python environment.
pub fn sev_snp_measure(program: &str) -> PathBuf {
    run("scripts/install-sev-snp-measure.sh");
    // Not the link's target: Python finds its environment by the path that it was started with.
    repository("target/peers/sev-snp-measure/bin").join(program)
}

/// A file of Debian's `erofs-utils`, `ovmf` or `ovmf-amdsev`.
pub fn debian(path: &str) -> PathBuf {
    run("scripts/unpack-debian-peers.sh");
    repository(&format!("target/peers/debian/{path}"))
}

/// A program of `tests/interop`, which `make interop` builds.
pub fn interop(program: &str) -> PathBuf {
    repository(&format!("tests/interop/target/debug/{program}"))
}

/// A program from conda-forge. If it is absent, the test is [skipped](skip) and must return.
#[track_caller]
pub fn conda(program: &str) -> Option<PathBuf> {
    let path = repository("target").join("peers/conda/bin").join(program);
    if !path.exists() {
        skip(&format!("{program} is missing: install micromamba, then run `make interop`"));
        return None;
    }
    Some(path)
}

fn run(script: &str) {
    let output = Command::new(repository(script)).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
}
