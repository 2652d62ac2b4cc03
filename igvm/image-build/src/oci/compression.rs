//! Undoes gzip and zstd. The content says which it is, since `docker save` does not.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{FrameDecoder, StreamingDecoder};

use super::about;
use super::limits::{Budget, BudgetedWriter};
use crate::error::invalid;

const BUFFER_BYTES: usize = 1 << 16;
/// The most that the `zstd` command accepts by default.
const MAX_ZSTD_WINDOW_BYTES: u64 = 128 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    /// Reads the magic number at the `start` of a file.
    pub(super) fn of(start: &[u8]) -> io::Result<Self> {
        let refuse = |name| Err(invalid(format!("expected plain tar, gzip or zstd, found {name}")));
        match start {
            [0x1f, 0x8b, ..] => Ok(Self::Gzip),
            // RFC 8878, 3.1.1 and 3.1.2: a frame, or a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Ok(Self::Zstd),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => refuse("xz"),
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', ..] => refuse("bzip2"),
            _ => Ok(Self::None),
        }
    }
}

/// Decompresses `input` into a nameless file in `scratch`, and returns it rewound.
pub(super) fn expand(input: impl Read, scratch: &Path, budget: &mut Budget) -> io::Result<File> {
    let mut input = BufReader::with_capacity(BUFFER_BYTES, input);
    let mut file = tempfile::tempfile_in(scratch).map_err(about(scratch.display()))?;
    let mut output = BufWriter::with_capacity(BUFFER_BYTES, BudgetedWriter(budget, &file));
    match Compression::of(input.fill_buf()?)? {
        Compression::None => io::copy(&mut input, &mut output).map(drop),
        Compression::Gzip => io::copy(&mut MultiGzDecoder::new(input), &mut output).map(drop),
        Compression::Zstd => expand_zstd(input, &mut output),
    }?;
    output.flush()?;
    drop(output);
    file.rewind()?;
    Ok(file)
}

/// A stream may hold many frames: Podman's `zstd:chunked` has one for each file.
fn expand_zstd(mut input: impl BufRead, output: &mut impl Write) -> io::Result<()> {
    let mut decoder = FrameDecoder::new();
    decoder.set_max_window_size(MAX_ZSTD_WINDOW_BYTES);
    while !input.fill_buf()?.is_empty() {
        match StreamingDecoder::new_with_decoder(&mut input, &mut decoder) {
            Ok(mut frame) => io::copy(&mut frame, output)?,
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length,
                ..
            })) => io::copy(&mut input.by_ref().take(length.into()), &mut io::sink())?,
            Err(error) => return Err(invalid(format!("zstd: {error}"))),
        };
    }
    Ok(())
}
