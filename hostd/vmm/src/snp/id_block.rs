//! An owner's signed statement of a launch, which makes the firmware refuse any other digest.

use std::path::Path;

use anyhow::{Context, ensure};
use sealroom_util::{Measurement, file};

const BLOCK_BYTES: usize = 96;
const AUTHENTICATION_BYTES: usize = 4096;
const FILE_BYTES: usize = BLOCK_BYTES + AUTHENTICATION_BYTES;

pub(crate) struct IdBlock(Box<[u8; FILE_BYTES]>);

impl IdBlock {
    /// `None` if `folder` has no block for `digest`.
    pub(crate) fn find(folder: &Path, digest: Measurement) -> anyhow::Result<Option<Self>> {
        ensure!(folder.is_dir(), "{} is not a folder", folder.display());
        let path = folder.join(format!("{digest}.bin"));
        if !path.try_exists()? {
            return Ok(None);
        }
        let bytes = file::read(&path, FILE_BYTES as u64)?.into_boxed_slice().try_into().ok();
        let bytes = bytes.with_context(|| {
            format!(
                "{}: expected {BLOCK_BYTES} and then {AUTHENTICATION_BYTES} bytes",
                path.display()
            )
        })?;
        Ok(Some(Self(bytes)))
    }

    pub(super) fn block(&self) -> &[u8] {
        &self.0[..BLOCK_BYTES]
    }

    pub(super) fn authentication(&self) -> &[u8] {
        &self.0[BLOCK_BYTES..]
    }

    /// The authentication's second word is the author key's algorithm.
    pub(super) fn has_author_key(&self) -> bool {
        self.authentication()[4..8] != [0; 4]
    }
}
