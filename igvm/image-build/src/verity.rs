//! Appends the dm-verity hash tree to a root disk.

use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::num::NonZeroU32;

use sealroom_guest_contract::{BLOCK_BYTES, VerityRoot};
use sealroom_image::verity::{self, HashTree};

use crate::error::invalid;

/// The source code that determines the appended bytes, for the root's cache key.
pub(crate) const RECIPE: [&str; 2] = [include_str!("verity.rs"), verity::RECIPE];

const _: () = assert!(BLOCK_BYTES == verity::BLOCK_BYTES, "the guest expects another block size");

/// Hashes `disk`, and appends the tree's levels from the top down.
pub(crate) fn append_hash_tree(disk: &mut (impl Read + Write + Seek)) -> io::Result<VerityRoot> {
    let bytes = disk.seek(SeekFrom::End(0))?;
    let data_blocks = u32::try_from(bytes / BLOCK_BYTES as u64)
        .ok()
        .and_then(NonZeroU32::new)
        .filter(|_| bytes.is_multiple_of(BLOCK_BYTES as u64))
        .ok_or_else(|| {
            invalid(format!("expected whole blocks of {BLOCK_BYTES} bytes, found {bytes} bytes"))
        })?;

    disk.rewind()?;
    let mut data = BufReader::with_capacity(1 << 20, &mut *disk);
    let tree = HashTree::compute(&mut data, data_blocks, |_| ())?;
    disk.seek(SeekFrom::End(0))?;
    tree.blocks().try_for_each(|block| disk.write_all(block))?;
    Ok(VerityRoot { data_blocks, hash: tree.root_hash() })
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use proptest::prelude::*;
    use sealroom_util::Sha256Digest;

    use super::*;

    fn numbered_blocks(count: usize) -> Vec<u8> {
        (0..count).flat_map(|n| format!("{n:>BLOCK_BYTES$}").into_bytes()).collect()
    }

    fn seal(data: Vec<u8>) -> io::Result<(VerityRoot, Vec<u8>)> {
        let mut disk = Cursor::new(data);
        Ok((append_hash_tree(&mut disk)?, disk.into_inner()))
    }

    /// The digests are from `veritysetup format --no-superblock --salt=-`, version 2.6.1.
    #[test]
    fn the_tree_equals_that_of_veritysetup() {
        for (blocks, root, whole_disk) in [
            (
                1,
                "110569cc96558e1a1deaef75056da3eb96af4a9a001ff5a31ca7d9293342ebdf",
                "110569cc96558e1a1deaef75056da3eb96af4a9a001ff5a31ca7d9293342ebdf",
            ),
            (
                128,
                "5c62f4909da11b06be63d994964497268a69aea07a02a7b181e22bb017830724",
                "9a68cdebf99d37654b5c2af7a760aff951cf4c679dd3d382b86f8975dfc82e56",
            ),
            (
                129,
                "1244bec18bc838461fbfbbc02d828833fd95ebf86ec1153b1c11f55e72f4f259",
                "52a1b1b17f83d96a68c25cebc028606d40538d1669ed9f06e34d3bb584600f27",
            ),
        ] {
            let (verity, disk) = seal(numbered_blocks(blocks)).unwrap();
            assert_eq!(verity.to_string(), format!("sealroom.root={blocks}:{root}"));
            assert_eq!(Sha256Digest::of(&disk).to_string(), whole_disk);
        }
    }

    #[test]
    fn an_empty_disk_and_a_partial_block_are_refused() {
        assert!(seal(Vec::new()).is_err());
        assert!(seal(vec![0; BLOCK_BYTES + 1]).is_err());
    }

    proptest! {
        #[test]
        fn every_bit_reaches_the_root_hash(blocks in 1..140_usize, at: prop::sample::Index, bit in 0..8_u8) {
            let mut data = vec![0; blocks * BLOCK_BYTES];
            let (before, _) = seal(data.clone()).unwrap();
            *at.get_mut(&mut data) ^= 1 << bit;
            prop_assert_ne!(seal(data).unwrap().0.hash, before.hash);
        }
    }
}
