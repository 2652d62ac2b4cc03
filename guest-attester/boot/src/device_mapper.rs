//! Opening the root disk through dm-verity, by the ioctls of `linux/dm-ioctl.h`.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::mem::offset_of;
use std::path::{Path, PathBuf};

use rustix::ioctl::{Opcode, Updater, opcode};
use zerocopy::FromZeros;

use crate::contract::{BLOCK_BYTES, VerityRoot};
use crate::devices;
use crate::error::{BootError, Step};

const DEV_CREATE: Opcode = opcode::read_write::<Header>(0xfd, 3);
/// Resumes a device, unless a flag asks to suspend it.
const DEV_SUSPEND: Opcode = opcode::read_write::<Header>(0xfd, 6);
const TABLE_LOAD: Opcode = opcode::read_write::<Header>(0xfd, 9);

const READ_ONLY: u32 = 1;
const SECTOR_BYTES: u64 = 512;
const HEADER_BYTES: u32 = 312;
const REQUEST_BYTES: u32 = 864;

/// `struct dm_ioctl`.
#[derive(FromZeros)]
#[repr(C)]
struct Header {
    version: [u32; 3],
    data_size: u32,
    data_start: u32,
    target_count: u32,
    open_count: i32,
    flags: u32,
    event_nr: u32,
    padding: u32,
    dev: u64,
    name: [u8; 128],
    uuid: [u8; 129],
    data: [u8; 7],
}

/// `struct dm_target_spec`.
#[derive(FromZeros)]
#[repr(C)]
struct Target {
    sector_start: u64,
    length: u64,
    status: i32,
    next: u32,
    target_type: [u8; 16],
}

#[derive(FromZeros)]
#[repr(C)]
struct Request {
    header: Header,
    target: Target,
    parameters: [u8; 512],
}

const _: () = {
    assert!(offset_of!(Header, name) == 48);
    assert!(offset_of!(Request, target) == HEADER_BYTES as usize);
    assert!(offset_of!(Request, parameters) == 352);
    assert!(size_of::<Request>() == REQUEST_BYTES as usize);
};

/// Returns a block device that yields the blocks which `root` pins, or stops the kernel.
pub(crate) fn open_verified(disk: &Path, root: &VerityRoot) -> Result<PathBuf, BootError> {
    let control = File::open(devices::node("mapper/control")).step("open the device mapper")?;
    let created = send::<DEV_CREATE>(&control, Request::new()).step("create the root device")?;
    Request::table(disk, root)
        .and_then(|table| send::<TABLE_LOAD>(&control, table))
        .map_err(|error| match error.kind() {
            ErrorKind::ArgumentListTooLong => io::Error::other("it is shorter than the image's"),
            _ => error,
        })
        .step("put the root disk under dm-verity")?;
    send::<DEV_SUSPEND>(&control, Request::new()).step("start the root device")?;
    let minor = rustix::fs::minor(created.header.dev);
    Ok(devices::node(format!("dm-{minor}")))
}

impl Request {
    fn new() -> Self {
        let mut request = Self::new_zeroed();
        request.header.version = [4, 0, 0];
        request.header.data_size = REQUEST_BYTES;
        request.header.data_start = HEADER_BYTES;
        request.header.flags = READ_ONLY;
        request.header.name[..4].copy_from_slice(b"root");
        request
    }

    fn table(disk: &Path, root: &VerityRoot) -> io::Result<Self> {
        let (disk, blocks, hash) = (disk.display(), root.data_blocks, root.hash);
        // An I/O error panics too. Otherwise the host could make a chosen file seem to be absent.
        let parameters = format!(
            "1 {disk} {disk} {BLOCK_BYTES} {BLOCK_BYTES} {blocks} {blocks} sha256 {hash} - \
             2 panic_on_corruption panic_on_error\0"
        );
        let mut request = Self::new();
        request.header.target_count = 1;
        request.target.length = u64::from(blocks.get()) * (BLOCK_BYTES as u64 / SECTOR_BYTES);
        request.target.target_type[..6].copy_from_slice(b"verity");
        request
            .parameters
            .get_mut(..parameters.len())
            .ok_or(rustix::io::Errno::NAMETOOLONG)?
            .copy_from_slice(parameters.as_bytes());
        Ok(request)
    }
}

#[expect(unsafe_code, reason = "the device mapper has no interface but ioctl")]
fn send<const COMMAND: Opcode>(control: &File, mut request: Request) -> io::Result<Request> {
    // SAFETY: `control` is the device mapper, whose commands read and write at most `data_size`
    // bytes behind the pointer. `Request::new` sets that to the size of `request`, which is
    // borrowed exclusively, holds no pointer, and is valid with any bytes.
    unsafe { rustix::ioctl::ioctl(control, Updater::<COMMAND, Request>::new(&mut request)) }?;
    Ok(request)
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;
    use std::num::NonZeroU32;

    use sealroom_formats::Sha256Digest;

    use super::*;

    #[test]
    fn commands_have_the_kernels_numbers() {
        assert_eq!([DEV_CREATE, DEV_SUSPEND, TABLE_LOAD], [0xc138_fd03, 0xc138_fd06, 0xc138_fd09]);
    }

    #[test]
    fn the_table_is_read_only_and_panics_on_any_fault() {
        let root =
            VerityRoot { data_blocks: NonZeroU32::MAX, hash: Sha256Digest::from_bytes([0xab; 32]) };
        let table = Request::table(Path::new("/d"), &root).unwrap();
        let parameters = CStr::from_bytes_until_nul(&table.parameters).unwrap();
        let expected = format!(
            "1 /d /d 4096 4096 4294967295 4294967295 sha256 {} - 2 panic_on_corruption panic_on_error",
            "ab".repeat(32)
        );
        assert_eq!(parameters.to_str().unwrap(), expected);
        assert_eq!(table.target.length, 8 * u64::from(u32::MAX));
        assert_eq!(table.header.flags, READ_ONLY);
        assert!(Request::table(Path::new(&"d".repeat(300)), &root).is_err());
    }
}
