//! The fuzzer's entry point.

use std::path::Path;

use super::{Limits, Source, fill};
use crate::BuildError;

const SMALL: Limits = Limits { bytes: 1 << 20, free_bytes: 1 << 18, ratio: 10, members: 500 };

/// Unpacks the container image at `path` into the folder `entry`.
pub fn unpack_container(path: &Path, entry: &Path) -> Result<(), BuildError> {
    let source = Source { path: path.to_owned(), tag: None };
    let (_, image) = source.open(entry, &SMALL)?;
    fill(entry, &source, &image.pinned(), &SMALL)
}
