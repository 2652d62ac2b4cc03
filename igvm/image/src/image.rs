//! An image's folder.
//!
//! Its *index* is `image.json`. A *variant* is an image's IGVM file for one platform (simulated or SEV-SNP) and one
//! vCPU count.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use sealroom_util::file::{self, FileError};
use sealroom_util::{Measurement, Sha256Digest};

use crate::igvm_file::MAX_IGVM_BYTES;
use crate::index::FileEntry;
use crate::{
    INDEX_FILE, IgvmError, ImageError, ImageId, Index, Launch, MAX_INDEX_BYTES, Platform,
    command_line,
};

/// A folder with a valid index. The other files are unchecked until [`Self::verify_files`].
#[derive(Debug, Clone)]
pub struct Image {
    folder: PathBuf,
    id: ImageId,
    pub(crate) index: Index,
}

impl Image {
    /// Reads the index in `folder`.
    pub fn open(folder: &Path) -> Result<Self, ImageError> {
        let bytes = read_regular(&folder.join(INDEX_FILE), MAX_INDEX_BYTES)?;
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

    /// Reads one of the folder's files, unchecked, if it is a regular one of at most `limit` bytes.
    pub fn read(&self, name: &str, limit: u64) -> Result<Vec<u8>, FileError> {
        read_regular(&self.folder.join(name), limit)
    }

    /// Checks every size, hash and launch digest in the index against the files.
    pub fn verify_files(&self) -> Result<(), ImageError> {
        for (name, size, digest) in self.files() {
            let path = self.folder.join(name);
            // The size comes first, since a sparse file costs nothing to make and hours to hash.
            let actual = regular_size(&path)?;
            if actual != size {
                return Err(ImageError::Size { path, expected: size, actual });
            }
            let actual = hash(&path, size)?;
            if actual != digest {
                return Err(ImageError::Digest { path, expected: digest, actual });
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
        let bytes = read_regular(&path, MAX_IGVM_BYTES)?;
        read_variant(&bytes, platform, vcpus).map_err(|cause| ImageError::Igvm { path, cause })
    }

    /// Fails for an image that may be inspected, and no longer launched.
    pub fn require_current(&self) -> Result<(), ImageError> {
        // An index has variants for each platform, and they all hold the same programs.
        let line = self.launch(Platform::Snp, self.vcpu_counts(Platform::Snp)[0])?.command_line();
        command_line::is_current(&line).then_some(()).ok_or(ImageError::Outdated)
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
    let size = regular_size(&path)?;
    Ok(FileEntry { name: name.to_owned(), size, sha256: hash(&path, size)? })
}

/// The size of a regular file. Anything else is refused: opening a pipe could wait for ever, and a
/// device could have no end.
pub fn regular_size(path: &Path) -> Result<u64, FileError> {
    let metadata = path.metadata().map_err(|error| FileError::new(path, error))?;
    if !metadata.is_file() {
        let error = io::Error::other("expected a regular file, found something else");
        return Err(FileError::new(path, error));
    }
    Ok(metadata.len())
}

fn read_regular(path: &Path, limit: u64) -> Result<Vec<u8>, FileError> {
    regular_size(path)?;
    file::read(path, limit)
}

fn hash(path: &Path, size: u64) -> Result<Sha256Digest, FileError> {
    let digest = File::open(path).and_then(|file| Sha256Digest::of_reader(file.take(size)));
    digest.map_err(|error| FileError::new(path, error))
}
