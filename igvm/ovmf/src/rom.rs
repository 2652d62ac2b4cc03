//! Reads a firmware file in pieces: holding all of it costs more time than hashing it.

use std::io::{Read, Seek, SeekFrom};

use sealroom_boot_layout::memory::{GIB, PAGE_SIZE, Region};
use sealroom_image::digest::{self, Measured};
use sealroom_util::Measurement;

use crate::{Firmware, OvmfError};

/// OVMF has 2 or 4 MiB.
pub(crate) const MAX_FIRMWARE_BYTES: u64 = 64 << 20;
const PIECE_BYTES: u64 = 128 << 10;

/// The launch digest after the pages of the firmware file, which end at 4 GiB.
pub fn rom_digest(mut file: impl Read + Seek) -> Result<Measurement, OvmfError> {
    let size = size(&mut file)?;
    if size == 0 || !size.is_multiple_of(PAGE_SIZE) {
        return Err(OvmfError::Size(size));
    }
    let mut digest = digest::START;
    let mut piece = Vec::new();
    let mut left = size;
    while left > 0 {
        let count = left.min(PIECE_BYTES);
        read(&mut file, size - left, count, &mut piece)?;
        let addresses = Region::new(4 * GIB - left, 4 * GIB).pages();
        let pages = piece.as_chunks().0.iter().map(Measured::Normal);
        digest = digest::extend(digest, addresses.zip(pages));
        left -= count;
    }
    Ok(digest)
}

impl Firmware {
    /// Reads the footer table and the SEV metadata.
    pub fn read(mut file: impl Read + Seek) -> Result<Self, OvmfError> {
        let size = size(&mut file)?;
        let mut parse_last = |count| {
            let mut end = Vec::new();
            read(&mut file, size - count, count, &mut end).and_then(|()| Self::parse(&end))
        };
        // Both are found from the end, and usually lie in the last few pages.
        parse_last(size.min(PIECE_BYTES)).or_else(|_| parse_last(size))
    }
}

fn size(file: &mut impl Seek) -> Result<u64, OvmfError> {
    let size = file.seek(SeekFrom::End(0))?;
    if size > MAX_FIRMWARE_BYTES { Err(OvmfError::Size(size)) } else { Ok(size) }
}

fn read(
    file: &mut (impl Read + Seek),
    start: u64,
    count: u64,
    buffer: &mut Vec<u8>,
) -> Result<(), OvmfError> {
    buffer.resize(count.try_into().map_err(|_| OvmfError::Size(count))?, 0);
    file.seek(SeekFrom::Start(start))?;
    Ok(file.read_exact(buffer)?)
}
