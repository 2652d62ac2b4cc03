//! The results of signature checks that are repeated on the same bytes.

use std::collections::HashMap;
use std::sync::{PoisonError, RwLock};

use crate::Sha256Digest;

/// The digest of the signer, and that of what it signed together with the signature.
type Link = [Sha256Digest; 2];

/// A signature's validity never changes. Dates, revocation and policy do, so check those every time.
///
/// Failures are cached too, or each forged leaf would cause every forged intermediate to be checked again.
#[derive(Debug, Default)]
pub struct SignatureCache(RwLock<HashMap<Link, bool>>);

impl SignatureCache {
    const CAPACITY: usize = 4096;

    /// What `verify` returns, or returned earlier. The digests must cover all that it depends on.
    pub fn check(
        &self,
        signer: Sha256Digest,
        signed: Sha256Digest,
        verify: impl FnOnce() -> bool,
    ) -> bool {
        let link = [signer, signed];
        if let Some(holds) = self.0.read().unwrap_or_else(PoisonError::into_inner).get(&link) {
            return *holds;
        }
        let holds = verify();
        let mut known = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if known.len() == Self::CAPACITY {
            known.clear();
        }
        known.insert(link, holds);
        holds
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_result_is_remembered_for_its_own_link_alone() {
        let cache = SignatureCache::default();
        let [a, b] = [b"a", b"b"].map(|name| Sha256Digest::of(name));
        for (signer, signed, holds) in [(a, a, true), (a, b, false), (b, a, false), (b, b, true)] {
            assert_eq!(cache.check(signer, signed, || holds), holds);
            assert_eq!(cache.check(signer, signed, || !holds), holds);
        }
    }

    #[test]
    fn the_cache_is_bounded() {
        let cache = SignatureCache::default();
        for index in 0..=SignatureCache::CAPACITY {
            let digest = Sha256Digest::of(&index.to_le_bytes());
            cache.check(digest, digest, || true);
            assert_eq!(cache.0.read().unwrap().len(), index % SignatureCache::CAPACITY + 1);
        }
    }
}
