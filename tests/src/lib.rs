//! Drives the built programs as a user would. `make test` builds them first.
#![forbid(unsafe_code)]
#![allow(clippy::unwrap_used, clippy::panic, reason = "a failure here is a failed test")]

mod files;
mod guest;
pub mod hostile;
mod mirror;
mod outcome;
mod postgres;
mod processes;
mod proxy;
mod s3;
pub mod snp;
mod stack;
pub mod third_party;
mod upstream;
mod verifier;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use files::{files_under, holds};
pub use guest::Guest;
pub use mirror::Mirror;
pub use outcome::{Outcome, Run};
pub use postgres::Postgres;
pub use processes::{processes_under, processor_time, signal};
pub use proxy::NativeProxy;
pub use s3::S3;
pub use stack::{Stack, Wrappers};
pub use upstream::{Seen, Upstream};
pub use verifier::{Caller, Server, Verifier};

/// For what takes minutes: an image build, a nested VM, a whole script or test suite, or a step
/// that may run into one of the product's deadlines of two minutes or more.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(600);

/// How long a wait may take unless it asks for [`LONG_TIMEOUT`]. An emulated boot takes 5 to 10 s,
/// so this leaves room for a busy machine. The sizes of `make soak` always get the long timeout.
pub fn default_timeout() -> Duration {
    in_ci_or_soak(Duration::from_secs(120), LONG_TIMEOUT)
}

/// A path under the repository's root.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("..")
        .join(path)
        .canonicalize()
        .unwrap_or_else(|error| panic!("{path}: {error}; run `make build`"))
}

/// A path among the programs that were built in the same profile as this test.
pub fn built(path: &str) -> PathBuf {
    let profile = if cfg!(debug_assertions) { "debug" } else { "release" };
    repository(&format!("target/{profile}/{path}"))
}

/// `small` in CI, and `large` under `make soak`.
pub fn in_ci_or_soak<T>(small: T, large: T) -> T {
    if std::env::var_os("SEALROOM_SOAK").is_some() { large } else { small }
}

/// Reports that the calling test is skipped for `reason`. Under CI, fails the test instead.
#[track_caller]
pub fn skip(reason: &str) {
    assert!(std::env::var_os("CI").is_none(), "CI may not skip this test: {reason}");
    let thread = std::thread::current();
    let line = format!("skipped {}: {reason}\n", thread.name().unwrap_or("a test"));
    // The test harness would hide what `eprintln!` writes, since the test passes.
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Polls until `probe` returns a value, for at most the [`default_timeout`].
#[track_caller]
pub fn eventually<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    eventually_within(default_timeout(), what, probe)
}

/// Polls until `probe` returns a value, for at most `timeout`.
#[track_caller]
pub fn eventually_within<T>(
    timeout: Duration,
    what: &str,
    mut probe: impl FnMut() -> Option<T>,
) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < timeout, "waited {timeout:?} in vain until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
