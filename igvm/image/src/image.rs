//! An image's folder.

use std::fs::File;
use std::path::{Path, PathBuf};

use sealroom_formats::file::{self, FileError};
use sealroom_formats::{Measurement, Sha256Digest};

use crate::igvm_file::MAX_IGVM_BYTES;
use crate::index::FileEntry;
use crate::{INDEX_FILE, IgvmError, ImageError, ImageId, Index, Launch, MAX_INDEX_BYTES, Platform};

/// A folder with a valid index. The other files are unchecked until [`Self::verify_files`].
#[derive(Debug, Clone)]
pub struct Image {
    folder: PathBuf,
    id: ImageId,
    index: Index,
}

impl Image {
    /// Reads the index in `folder`.
    pub fn open(folder: &Path) -> Result<Self, ImageError> {
        let bytes = file::read(&folder.join(INDEX_FILE), MAX_INDEX_BYTES)?;
        Ok(Self {
            folder: folder.to_owned(),
            id: Sha256Digest::of(&bytes),
            index: Index::parse(&bytes)?,
        })
    }

    /// The hash of the index.
    pub fn id(&self) -> ImageId {
        self.id
    }

    /// Where the files are.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// See [`Index::files`].
    pub fn files(&self) -> impl Iterator<Item = (&str, u64, Sha256Digest)> {
        self.index.files()
    }

    /// See [`Index::vcpu_counts`].
    pub fn vcpu_counts(&self, platform: Platform) -> Vec<u32> {
        self.index.vcpu_counts(platform)
    }

    /// Checks every size, hash and launch digest in the index against the files.
    pub fn verify_files(&self) -> Result<(), ImageError> {
        for (name, size, digest) in self.files() {
            let path = self.folder.join(name);
            let actual = describe(&self.folder, name)?;
            if actual.size != size {
                return Err(ImageError::Size { path, expected: size, actual: actual.size });
            }
            if actual.sha256 != digest {
                return Err(ImageError::Digest { path, expected: digest, actual: actual.sha256 });
            }
        }
        for variant in self.index.variants() {
            let actual = self.measure(variant.platform, variant.vcpus)?;
            if actual != variant.measurement {
                return Err(ImageError::Index(format!(
                    "expected the launch digest {} for {}, found {actual}",
                    variant.measurement,
                    variant.platform.igvm_file(variant.vcpus),
                )));
            }
        }
        Ok(())
    }

    /// Reads a variant's IGVM file as it is on disk.
    ///
    /// A file that was made for another platform or vCPU count is refused, so that no simulated
    /// guest's digest is ever pinned as one for hardware.
    pub fn launch(&self, platform: Platform, vcpus: u32) -> Result<Launch, ImageError> {
        let available = self.vcpu_counts(platform);
        if !available.contains(&vcpus) {
            return Err(ImageError::NoVariant { platform, vcpus, available });
        }
        let path = self.folder.join(platform.igvm_file(vcpus));
        let bytes = file::read(&path, MAX_IGVM_BYTES)?;
        read_variant(&bytes, platform, vcpus).map_err(|cause| ImageError::Igvm { path, cause })
    }

    /// Computes a variant's launch digest from the pages of its IGVM file.
    pub fn measure(&self, platform: Platform, vcpus: u32) -> Result<Measurement, ImageError> {
        Ok(self.launch(platform, vcpus)?.measurement())
    }

    /// Computes the launch digest for each vCPU count on `platform`.
    pub fn measurements(&self, platform: Platform) -> Result<Vec<Measurement>, ImageError> {
        let counts = self.vcpu_counts(platform).into_iter();
        counts.map(|vcpus| self.measure(platform, vcpus)).collect()
    }
}

fn read_variant(bytes: &[u8], platform: Platform, vcpus: u32) -> Result<Launch, IgvmError> {
    let launch = Launch::from_igvm(bytes)?;
    let actual = (launch.platform(), launch.vcpus());
    if actual != (platform, vcpus) {
        return Err(IgvmError::Variant { expected: (platform, vcpus), actual });
    }
    Ok(launch)
}

pub(crate) fn describe(folder: &Path, name: &str) -> Result<FileEntry, FileError> {
    let path = folder.join(name);
    let entry = File::open(&path).and_then(|file| {
        let size = file.metadata()?.len();
        Ok(FileEntry {
            name: name.to_owned(),
            size,
            // Bounded, since a link to a device has no end.
            sha256: Sha256Digest::of_reader(std::io::Read::take(file, size))?,
        })
    });
    entry.map_err(|error| FileError::new(&path, error))
}
