//! The SEV-SNP launch digest of a guest that boots OVMF under QEMU, on EC2 or on GCE.
//!
//! Sealroom's own guests boot from a small stub instead. This is for other people's, and for the backend
//! `snp-ovmf`.
#![forbid(unsafe_code)]

mod bring_up;
mod error;
mod firmware;
mod hashes;
mod launch;
mod machine;
mod rom;

pub use bring_up::{BringUp, BringUpError};
pub use error::OvmfError;
pub use firmware::Firmware;
pub use hashes::KernelHashes;
pub use launch::Launch;
pub use machine::{CPU_TYPES, CpuSignature, MAX_VCPUS, Machine, Vmm};
pub use rom::rom_digest;
