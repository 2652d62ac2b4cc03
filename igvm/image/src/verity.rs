//! The dm-verity hash tree, as the kernel's `admin-guide/device-mapper/verity.rst` lays it out:
//! SHA-256, no salt and no superblock. On the root disk, the tree follows the data.

use std::io::{self, Read};
use std::num::NonZeroU32;

use sealroom_util::Sha256Digest;

/// The size of data blocks and hash blocks.
pub const BLOCK_BYTES: usize = 4096;
/// The text of this file, for the cache key of anything that holds a tree.
pub const RECIPE: &str = include_str!("verity.rs");

const HASHES_PER_BLOCK: u64 = (BLOCK_BYTES / Sha256Digest::LEN) as u64;

/// The hash tree over a disk's data blocks.
#[derive(Debug)]
pub struct HashTree {
    root_hash: Sha256Digest,
    /// From the bottom up, each padded to whole blocks.
    levels: Vec<Vec<u8>>,
}

impl HashTree {
    /// Reads and hashes `data_blocks` blocks, and passes each to `visit`.
    pub fn compute(
        data: &mut impl Read,
        data_blocks: NonZeroU32,
        mut visit: impl FnMut(&[u8]),
    ) -> io::Result<Self> {
        let mut level = Vec::new();
        let mut block = [0; BLOCK_BYTES];
        for _ in 0..data_blocks.get() {
            data.read_exact(&mut block)?;
            level.extend(Sha256Digest::of(&block).as_bytes());
            visit(&block);
        }
        let mut levels = Vec::new();
        loop {
            if let Ok(top) = level.as_slice().try_into() {
                return Ok(Self { root_hash: Sha256Digest::from_bytes(top), levels });
            }
            level.resize(level.len().next_multiple_of(BLOCK_BYTES), 0);
            let above = level.chunks(BLOCK_BYTES).flat_map(|it| *Sha256Digest::of(it).as_bytes());
            let above = above.collect();
            levels.push(std::mem::replace(&mut level, above));
        }
    }

    /// The size in bytes of the tree over `data_blocks` blocks.
    pub fn size_for(data_blocks: NonZeroU32) -> u64 {
        let mut level_blocks = u64::from(data_blocks.get());
        let mut tree_blocks = 0;
        while level_blocks > 1 {
            level_blocks = level_blocks.div_ceil(HASHES_PER_BLOCK);
            tree_blocks += level_blocks;
        }
        tree_blocks * BLOCK_BYTES as u64
    }

    /// The hash that the kernel's command line pins.
    pub fn root_hash(&self) -> Sha256Digest {
        self.root_hash
    }

    /// The hash blocks in their order on disk: the top level first.
    pub fn blocks(&self) -> impl Iterator<Item = &[u8]> {
        self.levels.iter().rev().flat_map(|level| level.chunks(BLOCK_BYTES))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The digests are from `veritysetup format --no-superblock --salt=-`, version 2.6.1.
    #[test]
    fn the_root_hash_equals_that_of_veritysetup() {
        for (blocks, tree_blocks, hash) in [
            (1_u32, 0_usize, "110569cc96558e1a1deaef75056da3eb96af4a9a001ff5a31ca7d9293342ebdf"),
            (128, 1, "5c62f4909da11b06be63d994964497268a69aea07a02a7b181e22bb017830724"),
            (129, 3, "1244bec18bc838461fbfbbc02d828833fd95ebf86ec1153b1c11f55e72f4f259"),
        ] {
            let data: String = (0..blocks).map(|n| format!("{n:>BLOCK_BYTES$}")).collect();
            let blocks = NonZeroU32::new(blocks).unwrap();
            let tree = HashTree::compute(&mut data.as_bytes(), blocks, |_| ()).unwrap();
            assert_eq!(tree.root_hash().to_string(), hash);
            assert_eq!(tree.blocks().count(), tree_blocks);
            assert_eq!(HashTree::size_for(blocks), (tree_blocks * BLOCK_BYTES) as u64);
        }
    }
}
