//! An empty ext4 file system, as the kernel's `Documentation/filesystems/ext4` lays it out.
//!
//! An image need not have a `mkfs`, and root runs none of an image's programs. The disk's encryption key is lost
//! when the guest stops, so there is no journal, no spare superblock and no checksum.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use sealroom_guest_contract::BLOCK_BYTES;

const BLOCK: u64 = BLOCK_BYTES as u64;
const BLOCKS_PER_GROUP: u64 = 8 * BLOCK;
/// A last group with fewer is left out.
const MIN_GROUP_BLOCKS: u64 = 2048;
const DESCRIPTOR_BYTES: u64 = 32;
const INODE_BYTES: u64 = 256;
/// Small disks get about this many. Every inode must be written before it can be read.
const INODES_WANTED: u64 = 1 << 17;
const ROOT_INODE: u64 = 2;
const RESERVED_INODES: u64 = 10;

/// A field's offset, its width and its value.
type Field = (usize, usize, u64);

fn put(block: &mut [u8], start: u64, fields: &[Field]) -> io::Result<()> {
    let start = usize::try_from(start).map_err(io::Error::other)?;
    for (offset, width, value) in fields {
        block[start + offset..][..*width].copy_from_slice(&value.to_le_bytes()[..*width]);
    }
    Ok(())
}

fn blocks(count: u64) -> io::Result<Vec<u8>> {
    Ok(vec![0; (count * BLOCK).try_into().map_err(io::Error::other)?])
}

/// Only the bits in `free` are clear.
fn bitmap(free: std::ops::Range<u64>) -> Vec<u8> {
    let byte = |index: u64| {
        (0..8).filter(|bit| !free.contains(&(8 * index + bit))).fold(0, |byte, bit| byte | 1 << bit)
    };
    (0..BLOCK).map(byte).collect()
}

pub(super) fn format(device: &File, bytes: u64) -> io::Result<()> {
    let groups = (bytes / BLOCK + BLOCKS_PER_GROUP - MIN_GROUP_BLOCKS) / BLOCKS_PER_GROUP;
    let block_count = (bytes / BLOCK).min(groups * BLOCKS_PER_GROUP);
    if groups == 0 || block_count > u32::MAX.into() {
        return Err(io::Error::other("expected a disk of 8 MiB to 16 TiB"));
    }
    let inodes = (INODES_WANTED / groups).clamp(2048, 8192).next_multiple_of(BLOCK / INODE_BYTES);
    let table_blocks = inodes * INODE_BYTES / BLOCK;
    let first_blocks = 1 + (groups * DESCRIPTOR_BYTES).div_ceil(BLOCK);
    let mut first = blocks(first_blocks)?;
    let table = blocks(table_blocks)?;
    let mut free_blocks = 0;

    for group in 0..groups {
        // Two bitmaps, the inodes, and in the first group the root's entries.
        let start = group * BLOCKS_PER_GROUP;
        let is_first = u64::from(group == 0);
        let bitmaps = start + is_first * first_blocks;
        let free = bitmaps - start + 2 + table_blocks + is_first
            ..BLOCKS_PER_GROUP.min(block_count - start);
        let free_count = free.end - free.start;
        let taken = is_first * RESERVED_INODES;
        free_blocks += free_count;
        let descriptor = [
            (0, 4, bitmaps),
            (4, 4, bitmaps + 1),
            (8, 4, bitmaps + 2),
            (12, 2, free_count),
            (14, 2, inodes - taken),
            (16, 2, is_first),
        ];
        put(&mut first, BLOCK + group * DESCRIPTOR_BYTES, &descriptor)?;
        device.write_all_at(&[bitmap(free), bitmap(taken..inodes)].concat(), bitmaps * BLOCK)?;
        device.write_all_at(&table, (bitmaps + 2) * BLOCK)?;
    }
    write_root(device, first_blocks + 2, first_blocks + 2 + table_blocks)?;

    #[rustfmt::skip]
    let superblock = [
        (0x00, 4, inodes * groups),
        (0x04, 4, block_count),
        (0x0c, 4, free_blocks),
        (0x10, 4, inodes * groups - RESERVED_INODES),
        (0x18, 4, 2), (0x1c, 4, 2),                               // Blocks and clusters of 4 KiB.
        (0x20, 4, BLOCKS_PER_GROUP), (0x24, 4, BLOCKS_PER_GROUP),
        (0x28, 4, inodes),
        (0x36, 2, 0xffff),                                        // No check is ever due.
        (0x38, 2, 0xef53),                                        // The magic number.
        (0x3a, 2, 1), (0x3c, 2, 2),                               // Clean; read-only after an error.
        (0x4c, 4, 1), (0x54, 4, RESERVED_INODES + 1), (0x58, 2, INODE_BYTES),
        (0x5c, 4, 0x8 | 0x20 | 0x200),                            // ext_attr, dir_index, sparse_super2.
        (0x60, 4, 0x2 | 0x40),                                    // filetype, extents.
        (0x64, 4, 0x1 | 0x2 | 0x8 | 0x20 | 0x40),                 // sparse_super, large_file, huge_file, dir_nlink, extra_isize.
        (0xfc, 1, 1), (0x160, 4, 1),                              // Names hash with signed half MD4.
        (0x15c, 2, 32), (0x15e, 2, 32),                           // Inodes have room for nanoseconds.
    ];
    put(&mut first, 1024, &superblock)?;
    device.write_all_at(&first, 0).and_then(|()| device.sync_all())
}

fn write_root(device: &File, table: u64, entries: u64) -> io::Result<()> {
    let mut inodes = blocks(1)?;
    let mut folder = blocks(1)?;
    // Mode, size, links, sectors, its one block, and the size of its extra fields.
    let inode = [
        (0x00, 2, 0o40700),
        (0x04, 4, BLOCK),
        (0x1a, 2, 2),
        (0x1c, 4, BLOCK / 512),
        (0x28, 4, entries),
        (0x80, 2, 32),
    ];
    put(&mut inodes, (ROOT_INODE - 1) * INODE_BYTES, &inode)?;
    // Inode, the entry's length, the name's length, the type of a folder, and the name.
    for (start, length, dots, name) in [(0, 12, 1, 0x2e), (12, BLOCK - 12, 2, 0x2e2e)] {
        put(
            &mut folder,
            start,
            &[(0, 4, ROOT_INODE), (4, 2, length), (6, 1, dots), (7, 1, 2), (8, 2, name)],
        )?;
    }
    device
        .write_all_at(&inodes, table * BLOCK)
        .and_then(|()| device.write_all_at(&folder, entries * BLOCK))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    #[test]
    fn e2fsck_finds_no_fault() {
        for mib in [16, 128, 129, 136, 1000, 16_500] {
            let disk = tempfile::NamedTempFile::new().unwrap();
            disk.as_file()
                .set_len(mib << 20)
                .and_then(|()| super::format(disk.as_file(), mib << 20))
                .unwrap();
            let output = Command::new("/sbin/e2fsck").arg("-fn").arg(disk.path()).output().unwrap();
            let text = String::from_utf8(output.stdout).unwrap();
            assert!(
                output.status.success() && text.contains("Pass 5") && !text.contains('?'),
                "{mib}: {text}"
            );
        }
    }
}
