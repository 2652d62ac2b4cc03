//! Building images with the `sealroom` command. No test here reaches Debian or PyPI.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod kernel;
mod locks;
mod project;
mod reproducible;
