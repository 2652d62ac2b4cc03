//! Guests on the SEV-SNP code path, on a software model of the hardware. Their evidence is simulated.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod canary;
mod faults;
mod main_job;
mod memory;

use std::path::PathBuf;

use sealroom_tests::built;

fn default_image() -> PathBuf {
    built("images/default")
}
