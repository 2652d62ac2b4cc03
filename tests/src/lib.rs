//! Drives the built programs as a user would. `make test` builds them first.
#![forbid(unsafe_code)]
#![allow(clippy::unwrap_used, clippy::panic, reason = "a failure here is a failed test")]

mod files;
mod guest;
pub mod hostile;
mod outcome;
pub mod peers;
mod postgres;
mod processes;
mod proxy;
mod s3;
pub mod snp;
mod stack;
mod upstream;
mod verifier;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use files::{files_under, holds};
pub use guest::Guest;
pub use outcome::{Outcome, Run};
pub use postgres::Postgres;
pub use processes::{processes_under, signal};
pub use proxy::NativeProxy;
pub use s3::S3;
pub use stack::{Stack, Wrappers};
pub use upstream::{Seen, Upstream};
pub use verifier::{Caller, Server, Verifier};

/// Longer than any deadline of the product, so that only a hang runs into it.
pub const PATIENCE: Duration = Duration::from_secs(600);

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
pub fn soak<T>(small: T, large: T) -> T {
    if std::env::var_os("SEALROOM_SOAK").is_some() { large } else { small }
}

/// Waits until `probe` finds something.
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
