//! A buffer of a job's latest output. Nobody has to read it, so it never slows the job.

use std::collections::VecDeque;

const KEPT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Log {
    /// The offset of the first byte that is kept.
    start: u64,
    kept: VecDeque<u8>,
}

impl Log {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.kept.extend(bytes);
        let excess = self.kept.len().saturating_sub(KEPT_BYTES);
        self.kept.drain(..excess);
        self.start += excess as u64;
    }

    /// From `offset`, or else from the oldest byte that is kept. Returns where that is.
    pub(super) fn since(&self, offset: u64) -> (u64, Vec<u8>) {
        let skipped = usize::try_from(offset.saturating_sub(self.start))
            .unwrap_or(usize::MAX)
            .min(self.kept.len());
        (self.start + skipped as u64, self.kept.range(skipped..).copied().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_is_kept_at_its_own_offset() {
        let mut log = Log::default();
        log.push(&vec![0; KEPT_BYTES]);
        log.push(b"end");
        let end = KEPT_BYTES as u64 + 3;
        assert_eq!(
            [log.since(end - 2), log.since(u64::MAX)],
            [(end - 2, b"nd".to_vec()), (end, Vec::new())]
        );
        assert_eq!(log.since(0).0, 3);
    }
}
