//! Builds an image manifest into a measured image.
//!
//! Each slow step is an entry of the [`Cache`], named by the digest of its inputs. Those include
//! the step's own source code, which the `RECIPE` constants hold.
//!
//! ```text
//! manifest -> lock -+-> base -> wheels -> root (with the manifest's files and the proxy)
//!                   +-> kernel -> initrd (with the attester, and a packaged kernel's modules)
//! ```
#![forbid(unsafe_code)]

mod base;
mod cache;
mod container;
mod debian;
mod elf;
mod error;
mod files;
mod initrd;
mod inputs;
mod kernel;
mod lock;
mod manifest;
mod oci;
mod output;
mod progress;
mod python;
mod root;
mod sbom;
mod scratch;
mod secrets;
mod settings;
mod system;
mod tool;
mod tree;
mod trust;
mod verity;

use std::env;
use std::path::{Path, PathBuf};

use sealroom_image::{Image, Parts};
use sealroom_util::{Sha256Digest, file};

pub use crate::cache::Cache;
use crate::cache::Store;
pub use crate::debian::{Archives, ServerUrl};
pub use crate::error::BuildError;
use crate::error::WithPath;
use crate::files::AddedFiles;
use crate::inputs::Inputs;
use crate::kernel::Kernel;
pub use crate::lock::Pinning;
pub use crate::manifest::Manifest;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub use crate::oci::fuzzing::unpack_container;
use crate::output::Output;
pub use crate::progress::Progress;
use crate::root::{Contents, Root};

const MAX_PROGRAM_BYTES: u64 = 64 << 20;

/// Sealroom's own programs in an image.
#[derive(Debug, Clone)]
pub struct GuestPrograms {
    /// The boot stub, which is the image's firmware.
    pub stub: PathBuf,
    /// The attester (the guest's first process), statically linked.
    pub attester: PathBuf,
    /// The proxy, statically linked.
    pub proxy: PathBuf,
    /// The kernel of each image that names no package, from [`Builder::compile_kernel`].
    pub kernel: PathBuf,
}

impl GuestPrograms {
    /// The programs that `make build` leaves in `folder`, beside the `sealroom` command.
    pub fn installed_in(folder: &Path) -> Self {
        Self {
            stub: folder.join("guest/stub"),
            attester: folder.join("guest/attester"),
            proxy: folder.join("guest/proxy"),
            kernel: folder.join("guest/kernel"),
        }
    }
}

/// Where builds get their inputs and keep their work.
pub struct Builder<'a> {
    store: Store<'a>,
    archives: Archives,
}

impl<'a> Builder<'a> {
    /// A builder that tells `progress` of each slow step.
    pub fn new(cache: &'a Cache, archives: Archives, progress: &'a dyn Fn(Progress<'_>)) -> Self {
        Self { store: Store { cache, progress }, archives }
    }

    /// Brings the manifest's lock file in line with it, and says whether the file changed.
    pub fn lock(&self, manifest: &Manifest, pinning: Pinning) -> Result<bool, BuildError> {
        let files = AddedFiles::read(manifest, None)?;
        lock::resolve(self, manifest, &files, pinning)?.save(&self.store)
    }

    /// Compiles the kernel that the folder `recipe` describes, unless the cache has it, and writes it to `out`.
    pub fn compile_kernel(
        &self,
        recipe: &Path,
        pinning: Pinning,
        out: &Path,
    ) -> Result<Sha256Digest, BuildError> {
        kernel::compile(self, recipe, pinning, out)
    }

    /// Builds the image that `manifest` describes into the folder `out`.
    ///
    /// `out` must be absent, empty or an image. It never holds half of an image.
    pub fn build(
        &self,
        manifest: &Manifest,
        pinning: Pinning,
        programs: &GuestPrograms,
        out: &Path,
    ) -> Result<Image, BuildError> {
        self.build_to(manifest, pinning, programs, Some(out))
    }

    /// As [`Self::build`], but the image stays in the cache, where the next call finds it.
    pub fn build_in_cache(
        &self,
        manifest: &Manifest,
        pinning: Pinning,
        programs: &GuestPrograms,
    ) -> Result<Image, BuildError> {
        self.build_to(manifest, pinning, programs, None)
    }

    fn build_to(
        &self,
        manifest: &Manifest,
        pinning: Pinning,
        programs: &GuestPrograms,
        out: Option<&Path>,
    ) -> Result<Image, BuildError> {
        // The caller's mistakes come to light before anything slow starts.
        let stub = file::read(&programs.stub, MAX_PROGRAM_BYTES)?;
        let attester = file::read(&programs.attester, MAX_PROGRAM_BYTES)?;
        elf::require_static(&attester).with_path(&programs.attester)?;
        let proxy = &file::read(&programs.proxy, MAX_PROGRAM_BYTES)?;
        elf::require_static(proxy).with_path(&programs.proxy)?;
        let output = out.map(Output::check).transpose()?;
        let files = &AddedFiles::read(manifest, output.as_ref())?;

        let store = &self.store;
        let resolved = lock::resolve(self, manifest, files, pinning)?;
        if let Err(error) = resolved.save(store) {
            // A manifest may lie in a folder that is not the builder's.
            store.report(Progress::LockNotSaved(&error.to_string()));
        }
        let lock = &resolved.lock;
        let base = &resolved.base;
        let settings = &settings::of(manifest, base)?;
        let kernel = Kernel::obtain(store, &lock.debian, programs, &stub)?;
        let root = Root::obtain(store, &Contents { lock, base, files, settings, proxy })?;
        let programs_used = [&stub, &attester, proxy].map(|bytes| Sha256Digest::of(bytes));
        let inputs = Inputs::new(lock, &kernel, files, settings, programs_used);

        let assemble = |scratch: &Path, folder: &Path| {
            let parts = Parts {
                stub: programs.stub.clone(),
                kernel: kernel.image.clone(),
                initrd: scratch.join("initrd"),
                root: root.disk.clone(),
                command_line: format!("{} {}", kernel.parameters, root.verity),
                vcpus: manifest.vcpus(),
                inputs: inputs.encode().with_path(folder)?,
                sbom: sbom::encode(&inputs, &base.tree).with_path(folder)?,
            };
            initrd::write(&parts.initrd, &attester, &kernel.modules)?;
            Ok(sealroom_image::assemble(&parts, folder)?)
        };
        if let Some(output) = output {
            return output.publish(assemble);
        }
        // The code that assembles an image spans several crates, so this program's date stands for it.
        let program = env::current_exe().and_then(|path| path.metadata()?.modified()).ok();
        let key = (&inputs, root.verity.to_string(), manifest.vcpus(), program);
        let entry = store.entry("images", &key, |entry| {
            store.report(Progress::Assembling);
            assemble(entry, &entry.join("image")).map(drop)
        })?;
        Ok(Image::open(&entry.join("image"))?)
    }
}
