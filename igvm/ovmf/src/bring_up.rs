//! An image as the `snp-ovmf` backend boots it: through QEMU and OVMF, for bring-up (first boots) on new hardware.

use std::io::{self, Cursor};
use std::path::Path;

use sealroom_image::{INITRD_FILE, Image, ImageError, KERNEL_FILE, Platform};
use sealroom_util::file::{self, FileError};
use sealroom_util::{Measurement, Sha256Digest};

use crate::rom::MAX_FIRMWARE_BYTES;
use crate::{CpuSignature, Firmware, KernelHashes, Launch, Machine, OvmfError, Vmm, rom_digest};

/// The signature of QEMU's `EPYC-v4`, which that backend asks for on every processor.
const CPU: CpuSignature = CpuSignature::new(23, 1, 2);

/// Why there is no digest.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BringUpError {
    /// The image is unusable.
    #[error(transparent)]
    Image(#[from] ImageError),
    /// The firmware is unreadable or unusable.
    #[error(transparent)]
    Firmware(#[from] FileError),
}

/// One image under one firmware file.
#[derive(Debug, Clone)]
pub struct BringUp {
    /// The launch, for any vCPUs.
    pub launch: Launch,
    /// The digest for each vCPU count of the image.
    pub measurements: Vec<(u32, Measurement)>,
}

impl BringUp {
    /// Reads the firmware and the image, and computes their launch digests.
    pub fn new(ovmf: &Path, image: &Image) -> Result<Self, BringUpError> {
        image.verify_files()?;
        let counts = image.vcpu_counts(Platform::Snp);
        let line = image
            .launch(Platform::Snp, counts.first().copied().unwrap_or(1))?
            .bring_up_command_line();
        let digest =
            |wanted| image.files().find(|(name, ..)| *name == wanted).map(|(.., digest)| digest);
        let hashes = KernelHashes::new(
            digest(KERNEL_FILE).unwrap_or(Sha256Digest::of(&[])),
            digest(INITRD_FILE),
            line.as_bytes(),
        );

        let rom = file::read(ovmf, MAX_FIRMWARE_BYTES)?;
        let measure = || {
            let launch = Launch::new(
                Firmware::read(Cursor::new(&rom))?,
                rom_digest(Cursor::new(&rom))?,
                Some(hashes),
            )?;
            let measure = |vcpus| Ok((vcpus, launch.measurement(Self::machine(vcpus))?));
            Ok(Self {
                measurements: counts.into_iter().map(measure).collect::<Result<_, OvmfError>>()?,
                launch,
            })
        };
        Ok(measure().map_err(|error: OvmfError| FileError::new(ovmf, io::Error::other(error)))?)
    }

    /// The vCPUs that the backend starts.
    pub fn machine(vcpus: u32) -> Machine {
        Machine { vmm: Vmm::Qemu(CPU), vcpus, features: 1 }
    }
}
