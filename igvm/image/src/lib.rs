//! Image folders: how one is assembled, what a launch measures, and the launch digest.
//!
//! `docs/boot.md` describes the measured pages.
#![forbid(unsafe_code)]

mod acpi;
mod assemble;
mod backend;
mod command_line;
#[cfg(unix)]
mod derive;
pub mod digest;
mod efi;
mod error;
mod igvm_file;
mod image;
mod index;
mod kernel;
mod launch;
pub mod lz4;
mod pages;
mod platform;
pub mod verity;
mod vmsa;

pub use assemble::{Parts, assemble};
pub use backend::{Backend, UnknownBackend};
pub use error::ImageError;
pub use igvm::snp_defs::{SevSelector as Segment, SevVmsa as Vmsa};
pub use igvm_file::{GUEST_POLICY, IgvmError};
pub use image::{Image, regular_size};
pub use index::{
    FIXED_FILES, INDEX_FILE, INITRD_FILE, INPUTS_FILE, Index, KERNEL_FILE, MAX_INDEX_BYTES,
    REFERENCE_FILE, ROOT_FILE, SBOM_FILE,
};
pub use launch::{Launch, LaunchRam, Page, PageContent};
pub use pages::vc_filter;
pub use platform::{Platform, UnknownPlatform};

/// Names an image: the SHA-256 of its [`INDEX_FILE`], which pins every other file.
pub type ImageId = sealroom_util::Sha256Digest;
