//! An image's folder, as its IGVM files describe it.
//!
//! A *variant* is an image's IGVM file for one platform (simulated or SEV-SNP) and one vCPU count. Its *pins* are
//! the hashes of the kernel, the initrd and the root disk in its measured pages.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use sealroom_image::{
    INITRD_FILE, Image, ImageError, KERNEL_FILE, Launch, Platform, ROOT_FILE, regular_size,
};
use sealroom_util::file::{Cause, FileError};

use crate::{
    FilePin, InspectError, Listing, MeasuredPage, Pins, Sha384Digest, Unlisted, initrd, pages,
    pins, root, verity,
};

/// The most bytes in a kernel or an initrd, as when an image is assembled.
const MAX_PAYLOAD_BYTES: u64 = 256 << 20;
/// Checking a root keeps its hash tree in memory, which is 1/127 of it.
const MAX_ROOT_BYTES: u64 = 64 << 30;
/// Listing a root keeps all of it in memory, so that nothing can change after the check.
const MAX_LISTED_ROOT_BYTES: u64 = 4 << 30;

/// An image whose variants all pin the same kernel, initrd and root.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    variants: Vec<Variant>,
    pins: Pins,
}

/// One IGVM file.
#[derive(Debug)]
pub struct Variant(Launch);

impl Variant {
    /// Its pages and vCPUs.
    pub fn launch(&self) -> &Launch {
        &self.0
    }

    /// Its platform and vCPU count, such as `snp-2`.
    pub fn name(&self) -> String {
        format!("{}-{}", self.0.platform(), self.0.vcpus())
    }

    /// Every page in its launch digest, in order.
    pub fn pages(&self) -> impl Iterator<Item = MeasuredPage> {
        pages::of(&self.0)
    }

    /// The kernel's command line.
    pub fn command_line(&self) -> String {
        pins::command_line(&self.0)
    }
}

impl Folder {
    /// Reads every IGVM file. The other files are unchecked until [`Self::check_files`].
    pub fn open(path: &Path) -> Result<Self, InspectError> {
        let image = Image::open(path)?;
        let mut variants = Vec::new();
        let mut common = None;
        for platform in Platform::ALL {
            for vcpus in image.vcpu_counts(platform) {
                let file = path.join(platform.igvm_file(vcpus));
                let launch = image.launch(platform, vcpus)?;
                let pins = Pins::of(&launch).ok_or_else(|| {
                    let expected = "one sealroom.root=BLOCKS:SHA256 on the command line";
                    InspectError::unexpected(&file, expected, pins::command_line(&launch))
                })?;
                if *common.get_or_insert(pins) != pins {
                    let expected = "the kernel, initrd and root of the other variants";
                    return Err(InspectError::unexpected(&file, expected, "other hashes"));
                }
                variants.push(Variant(launch));
            }
        }
        let pins = common.ok_or_else(|| InspectError::unexpected(path, "a variant", "none"))?;
        Ok(Self { path: path.to_owned(), variants, pins })
    }

    /// By platform, then by vCPU count.
    pub fn variants(&self) -> &[Variant] {
        &self.variants
    }

    /// The variant for this platform and vCPU count.
    pub fn variant(&self, platform: Platform, vcpus: u32) -> Result<&Variant, ImageError> {
        let on_platform = || self.variants.iter().filter(|it| it.0.platform() == platform);
        on_platform().find(|it| it.0.vcpus() == vcpus).ok_or_else(|| {
            let available = on_platform().map(|it| it.0.vcpus()).collect();
            ImageError::NoVariant { platform, vcpus, available }
        })
    }

    /// The hashes in the measured pages.
    pub fn pins(&self) -> &Pins {
        &self.pins
    }

    /// Checks that the kernel, initrd and root on disk are those that a guest would accept.
    pub fn check_files(&self) -> Result<(), InspectError> {
        self.payload(KERNEL_FILE, self.pins.kernel)?;
        self.payload(INITRD_FILE, self.pins.initrd)?;
        self.read_root(|_| ())
    }

    /// Checks the initrd, and lists it if its format allows.
    pub fn initrd_files(&self) -> Result<Result<Listing, Unlisted>, InspectError> {
        Ok(initrd::list(&self.payload(INITRD_FILE, self.pins.initrd)?))
    }

    /// Checks the root, and lists it if its format and size allow.
    pub fn root_files(&self) -> Result<Result<Listing, Unlisted>, InspectError> {
        if self.pins.root.data_bytes() > MAX_LISTED_ROOT_BYTES {
            self.read_root(|_| ())?;
            return Ok(Err(Unlisted::new(Cause::TooLarge(MAX_LISTED_ROOT_BYTES))));
        }
        let mut data = Vec::new();
        self.read_root(|block| data.extend_from_slice(block))?;
        Ok(root::list(&data))
    }

    fn read_root(&self, visit: impl FnMut(&[u8])) -> Result<(), InspectError> {
        let path = self.path.join(ROOT_FILE);
        let disk = open_sized(&path, self.pins.root.disk_bytes(), MAX_ROOT_BYTES)?;
        verity::check(&path, disk, self.pins.root, visit)
    }

    fn payload(&self, name: &str, pin: FilePin) -> Result<Vec<u8>, InspectError> {
        let path = self.path.join(name);
        let size = pin.size.into();
        let mut bytes = Vec::new();
        (open_sized(&path, size, MAX_PAYLOAD_BYTES)?.take(size).read_to_end(&mut bytes))
            .map_err(|error| FileError::new(&path, error))?;
        let actual = Sha384Digest::of(&bytes);
        if actual != pin.sha384 {
            let expected = format!("the measured SHA-384 {}", pin.sha384);
            return Err(InspectError::unexpected(&path, expected, actual));
        }
        Ok(bytes)
    }
}

fn open_sized(path: &Path, measured: u64, limit: u64) -> Result<File, InspectError> {
    if measured > limit {
        return Err(FileError::new(path, Cause::TooLarge(limit)).into());
    }
    let actual = regular_size(path)?;
    if actual != measured {
        let expected = format!("the measured size of {measured} bytes");
        return Err(InspectError::unexpected(path, expected, actual));
    }
    Ok(File::open(path).map_err(|error| FileError::new(path, error))?)
}
