//! How much an image may ask of the build machine. `docs/oci.md` lists the same numbers.

use std::io::{self, Write};

use crate::error::invalid;

/// The size that registries are asked to accept for a manifest.
pub(super) const MAX_JSON_BYTES: u64 = 4 << 20;
/// Linux's limit on one variable. It bounds their total here, since every command gets them all.
pub(super) const MAX_ENVIRONMENT_BYTES: u64 = 128 << 10;
/// The indexes and manifests that one search reads.
pub(super) const MAX_DOCUMENTS: u64 = 256;
pub(super) const MAX_INDEX_DEPTH: u64 = 8;
/// Docker stops a little short of this.
pub(super) const MAX_LAYERS: u64 = 128;
/// The outer archive's members, whose names are kept in memory.
pub(super) const MAX_ARCHIVE_MEMBERS: u64 = 16_384;
/// One member's headers. Linux's largest extended attribute is half of this.
pub(super) const MAX_HEADER_BYTES: u64 = 128 << 10;
/// Half of Linux's limit, which leaves the other half for the cache's own path.
pub(super) const MAX_PATH_BYTES: u64 = 2048;
pub(super) const MAX_PATH_DEPTH: u64 = 128;

/// The limits that tests lower, since their production values are too large for a test to reach.
pub(super) struct Limits {
    pub(super) bytes: u64,
    /// What any image may unpack to, however small: hard links and runs of zeros are common.
    pub(super) free_bytes: u64,
    /// Beyond that, the bytes that each stored byte may become. Programs shrink to about a third.
    pub(super) ratio: u64,
    pub(super) members: u64,
}

impl Limits {
    pub(super) const PRODUCTION: Self =
        Self { bytes: 32 << 30, free_bytes: 1 << 30, ratio: 100, members: 1_000_000 };

    /// The bytes that `stored` bytes may unpack to.
    pub(super) fn bytes_from(&self, stored: u64, what: &'static str) -> Budget {
        let earned = stored.saturating_mul(self.ratio).saturating_add(self.free_bytes);
        Budget::new(earned.min(self.bytes), what)
    }
}

/// A count that must stay within a limit.
pub(super) struct Budget {
    limit: u64,
    spent: u64,
    what: &'static str,
}

impl Budget {
    pub(super) fn new(limit: u64, what: &'static str) -> Self {
        Self { limit, spent: 0, what }
    }

    pub(super) fn spend(&mut self, amount: u64) -> io::Result<()> {
        self.spent = self.spent.saturating_add(amount);
        let Self { limit, spent, what } = *self;
        if spent > limit {
            return Err(invalid(format!("expected at most {limit} {what}, found {spent} or more")));
        }
        Ok(())
    }
}

/// A writer that charges each byte to a budget before writing it.
pub(super) struct BudgetedWriter<'a, W>(pub(super) &'a mut Budget, pub(super) W);

impl<W: Write> Write for BudgetedWriter<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.spend(bytes.len() as u64)?;
        self.1.write_all(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}
