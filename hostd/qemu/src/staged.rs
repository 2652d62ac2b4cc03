//! The files that QEMU loads, in a folder of the VM's own.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use sealroom_boot_layout::memory::{LAUNCH, MIB};
use sealroom_boot_layout::{BootPlan, Payload, RawHints, TSC_KHZ};
use sealroom_image::{INITRD_FILE, IgvmError, Image, KERNEL_FILE, Launch, Platform, ROOT_FILE};
use sealroom_util::Measurement;
use sealroom_util::file::{self, FileError};
use zerocopy::IntoBytes;

use crate::{QemuError, Shape, tsc};

pub(crate) const ROM: &str = "rom.bin";
const RAM: &str = "ram.bin";
/// The memory size and the TSC rate, which the host tells the guest at boot.
const HINTS: &str = "hints.bin";
const KERNEL: &str = "kernel.bin";
const INITRD: &str = "initrd.bin";
const VCPUS: &str = "vcpus.bin";
pub(crate) const ROOT: &str = "root.link";

/// The smallest ROM that QEMU takes. It ends at 4 GiB, with the reset page.
const ROM_SIZE: usize = 64 << 10;

/// A VM that is ready to start.
#[derive(Debug)]
pub struct Staged {
    pub(crate) folder: PathBuf,
    pub(crate) shape: Shape,
    plan: BootPlan,
}

impl Staged {
    /// Writes what QEMU will load into `folder`, from the image's files as they are on disk.
    pub fn new(image: &Image, shape: Shape, folder: &Path) -> Result<Self, QemuError> {
        shape.check()?;
        let launch = image.launch(Platform::Simulated, shape.vcpus)?;
        let plan = *launch.plan();
        let needed = plan.staging().end.div_ceil(MIB);
        if needed > shape.memory_mib.into() {
            let actual = shape.memory_mib;
            return Err(QemuError::MemoryTooSmall { needed, actual });
        }
        QemuError::check_bounds("kHz as the host's TSC rate", TSC_KHZ, tsc::khz())?;
        let hints = RawHints { memory_mib: shape.memory_mib.into(), tsc_khz: tsc::khz().into() };

        let mut rom = vec![0; ROM_SIZE - launch.reset_page().len()];
        rom.extend(launch.reset_page());
        let folder = std::path::absolute(folder).map_err(with_path(folder))?;
        fs::create_dir_all(&folder).map_err(with_path(&folder))?;
        for (name, bytes) in [
            (ROM, rom.as_slice()),
            (RAM, launch.ram()),
            (HINTS, hints.as_bytes()),
            (VCPUS, &shape.vcpus.to_le_bytes()),
        ] {
            let path = folder.join(name);
            fs::write(&path, bytes).map_err(with_path(&path))?;
        }
        let source = |name| image.folder().join(name);
        stage(&source(KERNEL_FILE), &plan.kernel, &folder.join(KERNEL))?;
        stage(&source(INITRD_FILE), &plan.initrd, &folder.join(INITRD))?;
        link(&source(ROOT_FILE), &folder.join(ROOT))?;
        Ok(Self { folder, shape, plan })
    }

    /// Each file that goes into RAM, with its address.
    pub(crate) fn loads(&self) -> [(&'static str, u64); 4] {
        [
            (RAM, LAUNCH.start),
            (HINTS, self.plan.staging().start),
            (KERNEL, self.plan.kernel.staged().start),
            (INITRD, self.plan.initrd.staged().start),
        ]
    }
}

/// The launch digest of the pages that QEMU loads from a folder that [`Staged::new`] wrote.
pub fn loaded_digest(folder: &Path) -> Result<Measurement, QemuError> {
    let rom: [u8; ROM_SIZE] = read_exactly(&folder.join(ROM))?;
    let reset_page = rom.last_chunk().ok_or(IgvmError::Expected("a reset page"))?;
    let ram = read_exactly(&folder.join(RAM))?;
    let vcpus = u32::from_le_bytes(read_exactly(&folder.join(VCPUS))?);
    Ok(Launch::new(&ram, reset_page, vcpus)?.measurement())
}

fn read_exactly<const N: usize>(path: &Path) -> Result<[u8; N], FileError> {
    file::read(path, N as u64)?.try_into().map_err(|short: Vec<u8>| {
        let reason = format!("expected {N} bytes, found {}", short.len());
        FileError::new(path, io::Error::other(reason))
    })
}

/// Copies as much of a file as the boot stub (the image's firmware) will read. More would run into the next file.
fn stage(source: &Path, payload: &Payload, destination: &Path) -> Result<(), FileError> {
    let file = File::open(source).map_err(with_path(source))?;
    let size = payload.staged().size();
    File::create(destination)
        .and_then(|mut copy| {
            io::copy(&mut file.take(size), &mut copy)?;
            copy.set_len(size)
        })
        .map_err(with_path(destination))
}

/// Gives the disk a plain name, so that no path passes through QEMU's option parser.
pub(crate) fn link(target: &Path, name: &Path) -> Result<(), FileError> {
    let target = fs::canonicalize(target).map_err(with_path(target))?;
    match fs::remove_file(name) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => std::os::unix::fs::symlink(target, name),
    }
    .map_err(with_path(name))
}

fn with_path(path: &Path) -> impl FnOnce(io::Error) -> FileError {
    move |error| FileError::new(path, error)
}
