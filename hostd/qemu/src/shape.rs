//! The size of a VM.

use std::ops::RangeInclusive;

use sealroom_boot_layout::machine::MAX_VCPUS;

use crate::QemuError;

/// In a VM's folder: its scratch disk, which the caller makes if the shape has one.
pub const SCRATCH_FILE: &str = "scratch.img";
const MIN_DISK_MIB: u32 = 16;
/// The guest keeps 28 bytes in memory for each 4 KiB of its encrypted scratch disk.
const DISK_PER_MEMORY: u32 = 32;

/// How many vCPUs, how much memory and how large a scratch disk a VM has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Shape {
    /// Within [`Self::VCPUS`], and a count that the image was built for.
    pub vcpus: u32,
    /// Within [`Self::MEMORY_MIB`].
    pub memory_mib: u32,
    /// 0 for none, or from 16 MiB to 32 times the memory.
    #[serde(default)]
    pub disk_mib: u32,
}

impl Shape {
    /// 1 to 64.
    pub const VCPUS: RangeInclusive<u32> = 1..=MAX_VCPUS;
    /// 256 MiB to 256 GiB.
    pub const MEMORY_MIB: RangeInclusive<u32> = sealroom_boot_layout::MEMORY_MIB;

    /// Refuses a shape that is out of bounds.
    pub fn check(self) -> Result<(), QemuError> {
        QemuError::check_bounds("vCPUs", Self::VCPUS, self.vcpus)?;
        QemuError::check_bounds("MiB of memory", Self::MEMORY_MIB, self.memory_mib)?;
        if self.disk_mib == 0 {
            return Ok(());
        }
        let sizes = MIN_DISK_MIB..=DISK_PER_MEMORY * self.memory_mib;
        QemuError::check_bounds("MiB of disk with this much memory", sizes, self.disk_mib)
    }
}

/// The options that attach [`SCRATCH_FILE`] as a virtio `device`. A full disk on the host must not
/// pause the VM.
pub(crate) fn scratch_options(shape: Shape, device: &str) -> Vec<String> {
    let file = format!(
        "driver=file,node-name=scratch,filename={SCRATCH_FILE},locking=off,cache.no-flush=on"
    );
    let options = [
        "-blockdev".to_owned(),
        file,
        "-device".to_owned(),
        format!("{device},drive=scratch,werror=report"),
    ];
    if shape.disk_mib == 0 { Vec::new() } else { options.into() }
}
