//! Builds a manifest into a measured image.
//!
//! Each slow step is an entry of the [`Cache`], named by all that goes into it:
//!
//! ```text
//! manifest -> pins -> packages -+-> base -> root (with the manifest's files)
//!                               +-> kernel and modules -> initrd (with the attester)
//! ```
#![forbid(unsafe_code)]

mod cache;
mod debian;
mod elf;
mod error;
mod initrd;
mod kernel;
mod manifest;
mod output;
mod progress;
mod root;
mod tool;
mod tree;
mod verity;

use std::path::{Path, PathBuf};

use sealroom_formats::file;
use sealroom_image::{Image, Parts};

pub use crate::cache::Cache;
use crate::cache::Store;
use crate::error::AtPath;
pub use crate::error::BuildError;
use crate::kernel::Kernel;
pub use crate::manifest::Manifest;
use crate::output::Output;
pub use crate::progress::Progress;
use crate::root::{AddedFile, Root};

const MAX_ATTESTER_BYTES: u64 = 64 << 20;

/// Sealroom's own programs in an image.
#[derive(Debug, Clone)]
pub struct GuestPrograms {
    /// The boot stub.
    pub stub: PathBuf,
    /// The attester, statically linked.
    pub attester: PathBuf,
}

impl GuestPrograms {
    /// The programs that `make build` leaves in `folder`, beside the `sealroom` command.
    pub fn installed_in(folder: &Path) -> Self {
        Self { stub: folder.join("guest/stub"), attester: folder.join("guest/attester") }
    }
}

/// Builds the image that `manifest` describes into the folder `out`.
///
/// `out` must be absent, empty or an image. It never holds half of an image.
pub fn build(
    manifest: &Manifest,
    programs: &GuestPrograms,
    cache: &Cache,
    out: &Path,
    progress: &dyn Fn(Progress<'_>),
) -> Result<Image, BuildError> {
    // The caller's mistakes come to light before anything slow starts.
    programs.stub.metadata().at(&programs.stub)?;
    let attester = file::read(&programs.attester, MAX_ATTESTER_BYTES)?;
    elf::require_static(&attester).at(&programs.attester)?;
    let files = AddedFile::read_all(manifest)?;
    let output = Output::check(out)?;

    let store = Store { cache, progress };
    let pins = debian::pin(&store, manifest)?;
    let kernel = Kernel::obtain(&store, &pins.kernel)?;
    let root = Root::obtain(&store, &pins, &files)?;

    output.publish(|scratch, folder| {
        let parts = Parts {
            stub: programs.stub.clone(),
            kernel: kernel.image(),
            initrd: scratch.join("initrd"),
            root: root.disk,
            command_line: root.verity.to_string(),
            vcpus: manifest.vcpus(),
        };
        initrd::write(&parts.initrd, &attester, &kernel.modules()?)?;
        Ok(sealroom_image::assemble(&parts, folder)?)
    })
}
