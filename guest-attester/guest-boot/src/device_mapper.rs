//! Stacking block devices, by the ioctls of `linux/dm-ioctl.h`.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::mem::offset_of;
use std::path::{Path, PathBuf};

use rustix::ioctl::{Opcode, Updater, opcode};
use zerocopy::FromZeros;

use crate::devices;
use crate::error::{BootError, Step};
use sealroom_guest_contract::{BLOCK_BYTES, VerityRoot};

const DEV_CREATE: Opcode = opcode::read_write::<Header>(0xfd, 3);
/// Resumes a device, unless a flag asks to suspend it.
const DEV_SUSPEND: Opcode = opcode::read_write::<Header>(0xfd, 6);
const TABLE_LOAD: Opcode = opcode::read_write::<Header>(0xfd, 9);

const READ_ONLY: u32 = 1;
/// The kernel wipes its copy of the request.
const SECURE_DATA: u32 = 1 << 15;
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

/// A device with one target.
pub(crate) struct Table {
    /// The target's type, which names the device too.
    pub(crate) kind: &'static str,
    pub(crate) bytes: u64,
    pub(crate) parameters: String,
    pub(crate) is_writable: bool,
}

/// Returns a block device that yields the blocks which `root` pins, or stops the kernel.
pub(crate) fn open_verified(disk: &Path, root: &VerityRoot) -> Result<PathBuf, BootError> {
    Table::verity(disk, root)
        .start()
        .map_err(|error| match error.kind() {
            ErrorKind::ArgumentListTooLong => io::Error::other("it is shorter than the image's"),
            _ => error,
        })
        .step("put the root disk under dm-verity")
}

impl Table {
    fn verity(disk: &Path, root: &VerityRoot) -> Self {
        let disk = disk.display();
        let blocks = root.data_blocks;
        let hash = root.hash;
        // An I/O error panics too. Otherwise the host could make a chosen file seem to be absent.
        let parameters = format!(
            "1 {disk} {disk} {BLOCK_BYTES} {BLOCK_BYTES} {blocks} {blocks} sha256 {hash} - \
             2 panic_on_corruption panic_on_error"
        );
        Self {
            kind: "verity",
            bytes: u64::from(blocks.get()) * BLOCK_BYTES as u64,
            parameters,
            is_writable: false,
        }
    }

    /// Returns the new device.
    pub(crate) fn start(&self) -> io::Result<PathBuf> {
        let control = File::open(devices::node("mapper/control"))?;
        let created = send::<DEV_CREATE>(&control, self.bare_request())?;
        send::<TABLE_LOAD>(&control, self.load_request()?)?;
        send::<DEV_SUSPEND>(&control, self.bare_request())?;
        Ok(devices::node(format!("dm-{}", rustix::fs::minor(created.header.dev))))
    }

    /// On the heap, which the attester's allocator wipes: a table may hold a key.
    fn bare_request(&self) -> Box<Request> {
        let mut request = Box::new(Request::new_zeroed());
        request.header.version = [4, 0, 0];
        request.header.data_size = REQUEST_BYTES;
        request.header.data_start = HEADER_BYTES;
        request.header.flags = if self.is_writable { SECURE_DATA } else { READ_ONLY };
        request.header.name[..self.kind.len()].copy_from_slice(self.kind.as_bytes());
        request
    }

    fn load_request(&self) -> io::Result<Box<Request>> {
        let mut request = self.bare_request();
        request.header.target_count = 1;
        request.target.length = self.bytes / SECTOR_BYTES;
        request.target.target_type[..self.kind.len()].copy_from_slice(self.kind.as_bytes());
        // A zero must follow.
        let room = request
            .parameters
            .get_mut(..=self.parameters.len())
            .ok_or(rustix::io::Errno::NAMETOOLONG)?;
        room[..self.parameters.len()].copy_from_slice(self.parameters.as_bytes());
        Ok(request)
    }
}

#[expect(unsafe_code, reason = "the device mapper has no interface but ioctl")]
fn send<const COMMAND: Opcode>(
    control: &File,
    mut request: Box<Request>,
) -> io::Result<Box<Request>> {
    // SAFETY: `control` is the device mapper, whose commands read and write at most `data_size`
    // bytes behind the pointer. `bare_request` sets that to the size of `request`, which is
    // borrowed exclusively, holds no pointer, and is valid with any bytes.
    unsafe { rustix::ioctl::ioctl(control, Updater::<COMMAND, Request>::new(&mut request)) }?;
    Ok(request)
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;
    use std::num::NonZeroU32;

    use sealroom_util::Sha256Digest;

    use super::*;

    #[test]
    fn commands_have_the_kernels_numbers() {
        assert_eq!([DEV_CREATE, DEV_SUSPEND, TABLE_LOAD], [0xc138_fd03, 0xc138_fd06, 0xc138_fd09]);
    }

    #[test]
    fn the_table_is_read_only_and_panics_on_any_fault() {
        let root =
            VerityRoot { data_blocks: NonZeroU32::MAX, hash: Sha256Digest::from_bytes([0xab; 32]) };
        let table = Table::verity(Path::new("/d"), &root).load_request().unwrap();
        let parameters = CStr::from_bytes_until_nul(&table.parameters).unwrap();
        let expected = format!(
            "1 /d /d 4096 4096 4294967295 4294967295 sha256 {} - 2 panic_on_corruption panic_on_error",
            "ab".repeat(32)
        );
        assert_eq!(parameters.to_str().unwrap(), expected);
        assert_eq!(table.target.length, 8 * u64::from(u32::MAX));
        assert_eq!(table.header.flags, READ_ONLY);
        assert!(Table::verity(Path::new(&"d".repeat(300)), &root).load_request().is_err());
    }
}
