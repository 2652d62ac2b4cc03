//! Checks a disk as the guest's dm-verity would.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use sealroom_image::verity::{BLOCK_BYTES, HashTree};
use sealroom_util::file::FileError;

use crate::{InspectError, RootPin};

impl RootPin {
    pub(crate) fn data_bytes(&self) -> u64 {
        u64::from(self.blocks.get()) * BLOCK_BYTES as u64
    }

    pub(crate) fn disk_bytes(&self) -> u64 {
        self.data_bytes() + HashTree::size_for(self.blocks)
    }
}

/// Passes each data block to `visit`. No block may be trusted until this function succeeds.
pub(crate) fn check(
    path: &Path,
    disk: File,
    pin: RootPin,
    visit: impl FnMut(&[u8]),
) -> Result<(), InspectError> {
    let failed = |error| FileError::new(path, error);
    let mut disk = BufReader::with_capacity(1 << 18, disk);
    let tree = HashTree::compute(&mut disk, pin.blocks, visit).map_err(failed)?;
    if tree.root_hash() != pin.root_hash {
        let expected = format!("the measured root hash {}", pin.root_hash);
        return Err(InspectError::unexpected(path, expected, tree.root_hash()));
    }
    let mut stored = [0; BLOCK_BYTES];
    for block in tree.blocks() {
        disk.read_exact(&mut stored).map_err(failed)?;
        if stored != block {
            return Err(InspectError::unexpected(path, "its data's hash tree", "a damaged one"));
        }
    }
    Ok(())
}
