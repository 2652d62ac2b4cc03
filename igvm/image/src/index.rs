//! `image.json`, which lists an image's files and variants.
//!
//! A *variant* is an image's IGVM file for one platform (simulated or SEV-SNP) and one vCPU count.

use sealroom_boot_layout::machine::MAX_VCPUS;
use sealroom_util::{Measurement, Sha256Digest};
use serde::{Deserialize, Serialize};

use crate::{ImageError, Platform};

/// The name of the index in an image's folder.
pub const INDEX_FILE: &str = "image.json";
/// The name of the kernel.
pub const KERNEL_FILE: &str = "kernel";
/// The name of the initrd.
pub const INITRD_FILE: &str = "initrd";
/// The name of the root disk.
pub const ROOT_FILE: &str = "root.img";
/// The name of the list of what an image was built from.
pub const INPUTS_FILE: &str = "inputs.json";
/// The name of the bill of materials.
pub const SBOM_FILE: &str = "sbom.json";
/// The name of the signed reference values, which the index does not list.
pub const REFERENCE_FILE: &str = "reference.cose";
/// The most bytes in an index.
pub const MAX_INDEX_BYTES: u64 = 64 << 10;

/// What every index lists before its IGVM files.
pub const FIXED_FILES: [&str; 5] = [KERNEL_FILE, INITRD_FILE, ROOT_FILE, INPUTS_FILE, SBOM_FILE];

const VERSION: u32 = 1;
/// Far above any real disk, and low enough that sizes add up without overflow.
const MAX_FILE_BYTES: u64 = 1 << 40;

/// An index that lists just the files that its variants call for, each once.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Index(Document);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    version: u32,
    files: Vec<FileEntry>,
    variants: Vec<Variant>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FileEntry {
    pub(crate) name: String,
    pub(crate) size: u64,
    pub(crate) sha256: Sha256Digest,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Variant {
    pub(crate) platform: Platform,
    pub(crate) vcpus: u32,
    pub(crate) measurement: Measurement,
}

impl Index {
    /// Reads an index of at most [`MAX_INDEX_BYTES`].
    pub fn parse(bytes: &[u8]) -> Result<Self, ImageError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        if bytes.len() as u64 > MAX_INDEX_BYTES {
            let reason = format!("larger than the limit of {MAX_INDEX_BYTES} bytes");
            return Err(ImageError::Index(reason));
        }
        let text = sealroom_util::text::decode(bytes).map_err(malformed)?;
        let Versioned { version } = serde_json::from_str(&text).map_err(malformed)?;
        if version != VERSION {
            return Err(ImageError::Version { expected: VERSION, actual: version });
        }
        let document: Document = serde_json::from_str(&text).map_err(malformed)?;
        document.check_variants()?;
        document.check_files()?;
        Ok(Self(document))
    }

    /// The name, size and hash of each file but the index itself. No name leaves the folder.
    pub fn files(&self) -> impl Iterator<Item = (&str, u64, Sha256Digest)> {
        let files = self.0.files.iter();
        files.map(|file| (file.name.as_str(), file.size, file.sha256))
    }

    /// The vCPU counts that have a variant on `platform`, in rising order.
    pub fn vcpu_counts(&self, platform: Platform) -> Vec<u32> {
        let variants = self.0.variants.iter();
        variants
            .filter(|variant| variant.platform == platform)
            .map(|variant| variant.vcpus)
            .collect()
    }

    pub(crate) fn variants(&self) -> &[Variant] {
        &self.0.variants
    }

    pub(crate) fn encode(
        files: Vec<FileEntry>,
        variants: Vec<Variant>,
    ) -> Result<Vec<u8>, ImageError> {
        let document = Document { version: VERSION, files, variants };
        let mut bytes = serde_json::to_vec_pretty(&document).map_err(malformed)?;
        bytes.push(b'\n');
        Ok(bytes)
    }
}

impl Document {
    fn check_variants(&self) -> Result<(), ImageError> {
        for platform in Platform::ALL {
            let on_platform = self.variants.iter().filter(|v| v.platform == platform);
            check_vcpus(&on_platform.map(|v| v.vcpus).collect::<Vec<_>>())?;
        }
        let variants = &self.variants;
        if !variants.is_sorted_by(|a, b| (a.platform, a.vcpus) < (b.platform, b.vcpus)) {
            return Err(malformed("expected each variant once, in rising order"));
        }
        Ok(())
    }

    fn check_files(&self) -> Result<(), ImageError> {
        let fixed = FIXED_FILES.map(str::to_owned);
        let igvm = self.variants.iter().map(|v| v.platform.igvm_file(v.vcpus));
        let expected: Vec<String> = fixed.into_iter().chain(igvm).collect();
        let actual: Vec<&str> = self.files.iter().map(|file| file.name.as_str()).collect();
        if expected != actual {
            return Err(malformed(format!("expected the files {expected:?}, found {actual:?}")));
        }
        match self.files.iter().find(|file| file.size > MAX_FILE_BYTES) {
            Some(FileEntry { name, size, .. }) => Err(malformed(format!(
                "expected at most {MAX_FILE_BYTES} bytes in {name}, found {size}"
            ))),
            None => Ok(()),
        }
    }
}

pub(crate) fn check_vcpus(counts: &[u32]) -> Result<(), ImageError> {
    if counts.is_empty() || !counts.iter().all(|count| (1..=MAX_VCPUS).contains(count)) {
        return Err(ImageError::Vcpus(counts.to_vec()));
    }
    Ok(())
}

fn malformed(reason: impl ToString) -> ImageError {
    ImageError::Index(reason.to_string())
}
