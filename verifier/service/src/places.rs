//! Bounds on how much one key has open.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use sealroom_util::Sha256Digest;

/// Each taken place is a reference to its key's entry.
#[derive(Default)]
pub(crate) struct Places<const PER_KEY: usize>(Mutex<HashMap<Sha256Digest, Arc<()>>>);

impl<const PER_KEY: usize> Places<PER_KEY> {
    pub(crate) fn take(&self, key: Sha256Digest) -> Option<Arc<()>> {
        let mut open = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = open.entry(key).or_default();
        (Arc::strong_count(entry) <= PER_KEY).then(|| Arc::clone(entry))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_key_cannot_take_every_place() {
        let open = Places::<4>::default();
        let key = Sha256Digest::of(b"greedy");
        let mut places: Vec<_> = std::iter::from_fn(|| open.take(key)).take(8).collect();
        assert!(places.len() == 4 && open.take(Sha256Digest::of(b"other")).is_some());
        places.pop();
        assert!(open.take(key).is_some());
    }
}
