//! Checks a disk as the guest's dm-verity would: SHA-256, no salt, the tree after the data.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use sealroom_util::Sha256Digest;
use sealroom_util::file::FileError;

use crate::{InspectError, RootPin};

const BLOCK_BYTES: usize = 4096;
const HASHES_PER_BLOCK: u64 = (BLOCK_BYTES / Sha256Digest::LEN) as u64;

impl RootPin {
    pub(crate) fn data_bytes(&self) -> u64 {
        u64::from(self.blocks.get()) * BLOCK_BYTES as u64
    }

    pub(crate) fn disk_bytes(&self) -> u64 {
        let (mut level, mut tree) = (u64::from(self.blocks.get()), 0);
        while level > 1 {
            level = level.div_ceil(HASHES_PER_BLOCK);
            tree += level;
        }
        self.data_bytes() + tree * BLOCK_BYTES as u64
    }
}

/// Shows each data block to `see`, which must not rely on any before this returns.
pub(crate) fn check(
    path: &Path,
    disk: File,
    pin: RootPin,
    see: impl FnMut(&[u8]),
) -> Result<(), InspectError> {
    let failed = |error| FileError::new(path, error);
    let mut disk = BufReader::with_capacity(1 << 18, disk);
    let (root_hash, levels) = hash_tree(&mut disk, pin, see).map_err(failed)?;
    if root_hash != pin.root_hash {
        let expected = format!("the measured root hash {}", pin.root_hash);
        return Err(InspectError::unexpected(path, expected, root_hash));
    }
    let mut stored = [0; BLOCK_BYTES];
    for block in levels.iter().rev().flat_map(|level| level.chunks(BLOCK_BYTES)) {
        disk.read_exact(&mut stored).map_err(failed)?;
        if stored != block {
            return Err(InspectError::unexpected(path, "its data's hash tree", "a damaged one"));
        }
    }
    Ok(())
}

/// The top hash, and the levels from the bottom up.
fn hash_tree(
    data: &mut impl Read,
    pin: RootPin,
    mut see: impl FnMut(&[u8]),
) -> io::Result<(Sha256Digest, Vec<Vec<u8>>)> {
    let mut level = Vec::new();
    let mut block = [0; BLOCK_BYTES];
    for _ in 0..pin.blocks.get() {
        data.read_exact(&mut block)?;
        level.extend(Sha256Digest::of(&block).as_bytes());
        see(&block);
    }
    let mut levels = Vec::new();
    loop {
        if let Ok(top) = level.as_slice().try_into() {
            return Ok((Sha256Digest::from_bytes(top), levels));
        }
        level.resize(level.len().next_multiple_of(BLOCK_BYTES), 0);
        let above = level.chunks(BLOCK_BYTES).flat_map(|it| *Sha256Digest::of(it).as_bytes());
        let above = above.collect();
        levels.push(std::mem::replace(&mut level, above));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The digests are from `veritysetup format --no-superblock --salt=-`, version 2.6.1.
    #[test]
    fn the_root_hash_equals_that_of_veritysetup() {
        for (blocks, tree_blocks, hash) in [
            (1, 0, "110569cc96558e1a1deaef75056da3eb96af4a9a001ff5a31ca7d9293342ebdf"),
            (128, 1, "5c62f4909da11b06be63d994964497268a69aea07a02a7b181e22bb017830724"),
            (129, 3, "1244bec18bc838461fbfbbc02d828833fd95ebf86ec1153b1c11f55e72f4f259"),
        ] {
            let data: String = (0..blocks).map(|n| format!("{n:>BLOCK_BYTES$}")).collect();
            let pin =
                RootPin { blocks: blocks.try_into().unwrap(), root_hash: hash.parse().unwrap() };
            assert_eq!(hash_tree(&mut data.as_bytes(), pin, |_| ()).unwrap().0, pin.root_hash);
            assert_eq!(pin.disk_bytes(), u64::from(blocks + tree_blocks) * 4096);
        }
    }
}
