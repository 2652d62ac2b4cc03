//! An image that differs from another only in its launch pages: the initial memory that the launch digest covers.
//!
//! A *variant* is an image's IGVM file for one platform (simulated or SEV-SNP) and one vCPU count.

use std::fs;
use std::path::Path;

use sealroom_util::file::FileError;

use crate::image::describe;
use crate::index::{FileEntry, Variant};
use crate::{FIXED_FILES, INDEX_FILE, Image, ImageError, Index, Launch};

impl Image {
    /// Writes an image into the new folder `out`, with each variant as `change` makes it. Its large
    /// files are links to this image's.
    pub fn derive(
        &self,
        out: &Path,
        change: impl Fn(Launch) -> Result<Launch, ImageError>,
    ) -> Result<Self, ImageError> {
        let with_path = |error| FileError::new(out, error);
        fs::create_dir(out).map_err(with_path)?;
        let mut files = Vec::new();
        for (name, size, sha256) in self.files().take(FIXED_FILES.len()) {
            let target = std::path::absolute(self.folder().join(name)).map_err(with_path)?;
            std::os::unix::fs::symlink(target, out.join(name)).map_err(with_path)?;
            files.push(FileEntry { name: name.to_owned(), size, sha256 });
        }
        let mut variants = Vec::new();
        for &Variant { platform, vcpus, .. } in self.index.variants() {
            let launch = change(self.launch(platform, vcpus)?)?;
            let name = platform.igvm_file(vcpus);
            let bytes = launch
                .to_igvm()
                .map_err(|cause| ImageError::Igvm { path: out.join(&name), cause })?;
            fs::write(out.join(&name), bytes).map_err(with_path)?;
            files.push(describe(out, &name)?);
            variants.push(Variant { platform, vcpus, measurement: launch.measurement() });
        }
        fs::write(out.join(INDEX_FILE), Index::encode(files, variants)?).map_err(with_path)?;
        Self::open(out)
    }
}
