//! The `emulated` backend: loads an image's variant for simulated evidence into QEMU's software
//! emulation. Also `snp-ovmf`, which has QEMU boot it under SEV-SNP.
//!
//! Nothing here checks a file against the image's index. A host is not trusted to check, so the
//! guest and the verifier must refuse a changed image on their own.

mod command;
mod error;
mod ovmf;
mod parent_death;
mod shape;
mod staged;
mod tsc;

pub use command::{CPU, Ports};
pub use error::QemuError;
pub use ovmf::BringUp;
pub use parent_death::die_with_parent;
pub use shape::{SCRATCH_FILE, Shape};
pub use staged::{Staged, loaded_digest};
pub use tsc::khz as tsc_khz;
