//! What an image's launch digests pin, down to each file.
//!
//! ```text
//! IGVM file -> pages -+-> boot plan -> kernel, initrd -> the initrd's files
//!                     +-> command line -> root hash -> the root's files
//! ```
//!
//! The image may be hostile. A file is read only if it matches its measured hash, nothing is
//! written to disk, and `image.json` serves only to list the variants (one IGVM file for each platform and vCPU
//! count).
#![forbid(unsafe_code)]

mod diff;
mod error;
mod folder;
mod initrd;
mod listing;
mod pages;
mod pins;
mod root;
mod verity;

pub use diff::{CommandLineChange, Difference, Digests, Files, PageChange, PinChange};
pub use error::InspectError;
pub use folder::{Folder, Variant};
pub use listing::{Content, Entry, FileChange, Listing, Unlisted};
pub use pages::MeasuredPage;
pub use pins::{FilePin, Pins, RootPin, Sha384Digest};
