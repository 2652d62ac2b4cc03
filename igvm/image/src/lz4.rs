//! LZ4's legacy frame, which is the one that Linux takes an initrd in: a magic number, then blocks behind their sizes.

use lz4_flex::block;

/// What a frame starts with.
pub const MAGIC: [u8; 4] = 0x184c_2102_u32.to_le_bytes();
/// The most that a block may expand to.
const BLOCK_BYTES: usize = 8 << 20;

/// One frame that holds `bytes`.
#[expect(clippy::cast_possible_truncation, reason = "a block is about 8 MiB at most")]
pub fn compress(bytes: &[u8]) -> Vec<u8> {
    let mut frame = MAGIC.to_vec();
    for block in bytes.chunks(BLOCK_BYTES).map(block::compress) {
        frame.extend((block.len() as u32).to_le_bytes());
        frame.extend(block);
    }
    frame
}

/// `None` unless all of `frame` is one frame, with at most `limit` bytes in it. Linux would go on to read what follows.
pub fn decompress(frame: &[u8], limit: usize) -> Option<Vec<u8>> {
    let mut rest = frame.strip_prefix(&MAGIC)?;
    let mut bytes = Vec::new();
    let mut buffer = vec![0; BLOCK_BYTES];
    while !rest.is_empty() {
        let (size, after) = rest.split_first_chunk()?;
        let block;
        (block, rest) = after.split_at_checked(u32::from_le_bytes(*size) as usize)?;
        let size = block::decompress_into(block, &mut buffer).ok()?;
        if bytes.len() + size > limit {
            return None;
        }
        bytes.extend(&buffer[..size]);
    }
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn several_blocks_read_back_but_nothing_may_follow_them() {
        let bytes = b"abc".repeat(BLOCK_BYTES / 2);
        let frame = compress(&bytes);
        assert!(decompress(&frame, bytes.len()).is_some_and(|read| read == bytes));
        assert!(decompress(&frame, bytes.len() - 1).is_none());
        // Linux ends a frame at a size of 0, and starts another at a magic number.
        for more in [&b"x"[..], &[0; 4], &compress(b"more")] {
            assert!(decompress(&[&frame, more].concat(), usize::MAX).is_none(), "{more:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn damage_never_panics(bytes in prop::collection::vec(0..3_u8, 1..300), at: prop::sample::Index, byte: u8) {
            let mut frame = compress(&bytes);
            prop_assert_eq!(decompress(&frame, 300), Some(bytes));
            *at.get_mut(&mut frame) = byte;
            prop_assert!(decompress(&frame, 300).is_none_or(|read| read.len() <= 300));
        }
    }
}
