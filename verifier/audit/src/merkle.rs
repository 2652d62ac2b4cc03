//! The Merkle tree of RFC 9162, section 2.1.
//!
//! A log keeps, with each leaf, the hashes of the perfect subtrees that end at it. Every proof is
//! made of those. The functions read them through `node(last_leaf, height)`.

use std::ops::Range;

use sealroom_util::Sha256Digest;

/// The hash of a leaf or a subtree.
pub type Hash = Sha256Digest;

/// The hash of the leaf that holds `record`.
pub fn leaf(record: &[u8]) -> Hash {
    Hash::of(&[&[0], record].concat())
}

fn parent(left: &Hash, right: &Hash) -> Hash {
    Hash::of(&[&[1][..], left.as_bytes(), right.as_bytes()].concat())
}

/// The hashes to keep with leaf `index`, by height.
pub fn completed_by<E>(
    index: u64,
    leaf: Hash,
    node: &impl Fn(u64, u32) -> Result<Hash, E>,
) -> Result<Vec<Hash>, E> {
    let mut hashes = vec![leaf];
    let mut right = leaf;
    for height in 0..index.trailing_ones() {
        right = parent(&node(index - (1 << height), height)?, &right);
        hashes.push(right);
    }
    Ok(hashes)
}

/// The root of the first `size` leaves.
pub fn root<E>(size: u64, node: &impl Fn(u64, u32) -> Result<Hash, E>) -> Result<Hash, E> {
    if size == 0 { Ok(Hash::of(&[])) } else { subtree(0..size, node) }
}

fn subtree<E>(leaves: Range<u64>, node: &impl Fn(u64, u32) -> Result<Hash, E>) -> Result<Hash, E> {
    let count = leaves.end - leaves.start;
    if count.is_power_of_two() {
        return node(leaves.end - 1, count.ilog2());
    }
    let (left, right) = halves(leaves);
    Ok(parent(&subtree(left, node)?, &subtree(right, node)?))
}

/// Splits two or more leaves after the largest power of two below their number.
fn halves(Range { start, end }: Range<u64>) -> (Range<u64>, Range<u64>) {
    let middle = start + (1 << (end - start - 1).ilog2());
    (start..middle, middle..end)
}

/// Walks from the root towards leaf `index` until `arrived`. Returns the subtree that it reached,
/// and the siblings on the way from there up.
fn descend(
    index: u64,
    size: u64,
    arrived: impl Fn(&Range<u64>) -> bool,
) -> (Range<u64>, Vec<Range<u64>>) {
    let mut leaves = 0..size;
    let mut siblings = Vec::new();
    while leaves.end - leaves.start > 1 && !arrived(&leaves) {
        let (left, right) = halves(leaves);
        let sibling;
        (leaves, sibling) = if index < left.end { (left, right) } else { (right, left) };
        siblings.push(sibling);
    }
    siblings.reverse();
    (leaves, siblings)
}

/// The proof that leaf `index` is among the first `size`.
pub fn inclusion<E>(
    index: u64,
    size: u64,
    node: &impl Fn(u64, u32) -> Result<Hash, E>,
) -> Result<Vec<Hash>, E> {
    descend(index, size, |_| false).1.into_iter().map(|leaves| subtree(leaves, node)).collect()
}

/// Whether `proof` leads from `leaf` at `index` to the `root` of `size` leaves.
pub(crate) fn includes((size, root): (u64, Hash), index: u64, leaf: Hash, proof: &[Hash]) -> bool {
    let siblings = descend(index, size, |_| false).1;
    let climb = |hash, (sibling, other): (&Range<u64>, _)| {
        if sibling.start > index { parent(&hash, other) } else { parent(other, &hash) }
    };
    index < size
        && siblings.len() == proof.len()
        && siblings.iter().zip(proof).fold(leaf, climb) == root
}

/// The proof that the first `old` leaves begin the first `size`. It is empty unless `0 < old < size`.
pub fn consistency<E>(
    old: u64,
    size: u64,
    node: &impl Fn(u64, u32) -> Result<Hash, E>,
) -> Result<Vec<Hash>, E> {
    if !(1..size).contains(&old) {
        return Ok(Vec::new());
    }
    let (shared, siblings) = descend(old - 1, size, |leaves| leaves.end == old);
    // The reader already has the old root.
    let first = Some(shared).filter(|shared| shared.start > 0);
    first.into_iter().chain(siblings).map(|leaves| subtree(leaves, node)).collect()
}

/// Whether `proof` shows that the tree of `size` leaves begins with the tree of `old` leaves.
pub(crate) fn extends(
    (size, root): (u64, Hash),
    (old, old_root): (u64, Hash),
    proof: &[Hash],
) -> bool {
    if !(1..=size).contains(&old) {
        return false;
    }
    let (shared, siblings) = descend(old - 1, size, |leaves| leaves.end == old);
    let (start, proof) = match (shared.start, proof) {
        (0, _) => (old_root, proof),
        (_, [first, rest @ ..]) => (*first, rest),
        (_, []) => return false,
    };
    let climb = |(before, after), (sibling, other): (&Range<u64>, _)| {
        if sibling.start >= old {
            (before, parent(&after, other))
        } else {
            (parent(other, &before), parent(other, &after))
        }
    };
    siblings.len() == proof.len()
        && siblings.iter().zip(proof).fold((start, start), climb) == (old_root, root)
}

/// The root of a growing tree, in memory that grows with its height alone.
#[derive(Default)]
pub(crate) struct Frontier {
    size: u64,
    /// The perfect subtrees, largest first.
    peaks: Vec<Hash>,
}

impl Frontier {
    pub(crate) fn push(&mut self, leaf: Hash) {
        let kept = self.peaks.len() - self.size.trailing_ones() as usize;
        let peak = self.peaks.drain(kept..).rfold(leaf, |right, left| parent(&left, &right));
        self.peaks.push(peak);
        self.size += 1;
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn root(&self) -> Hash {
        let peaks = self.peaks.iter().copied().rev();
        peaks.reduce(|right, left| parent(&left, &right)).unwrap_or_else(|| Hash::of(&[]))
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;

    const LEAVES: u64 = 70;

    fn theirs(hash: &Hash) -> tlog_tiles::Hash {
        tlog_tiles::Hash(*hash.as_bytes())
    }

    /// The proof with a hash changed, dropped or added.
    fn damaged(proof: &[Hash]) -> Vec<Vec<Hash>> {
        let other = Hash::of(b"other");
        let edits = (0..proof.len()).flat_map(|at| {
            [
                [&proof[..at], &[other], &proof[at + 1..]].concat(),
                [&proof[..at], &proof[at + 1..]].concat(),
            ]
        });
        edits.chain([[proof, &[other]].concat()]).collect()
    }

    #[test]
    fn cloudflares_implementation_accepts_every_proof_and_ours_no_damaged_one() {
        let mut kept = Vec::<Vec<Hash>>::new();
        let mut frontier = Frontier::default();
        let mut roots = Vec::new();
        for index in 0..LEAVES {
            let read = |kept: &[Vec<Hash>], last: u64, height: u32| {
                Ok::<_, Infallible>(kept[usize::try_from(last).unwrap()][height as usize])
            };
            let hash = leaf(&index.to_be_bytes());
            let Ok(hashes) = completed_by(index, hash, &|last, height| read(&kept, last, height));
            kept.push(hashes);
            frontier.push(hash);
            let node = |last, height| read(&kept, last, height);
            let size = index + 1;
            let head = (size, frontier.root());
            assert_eq!(root(size, &node), Ok(head.1));
            roots.push(head);

            for (at, old) in (0..).zip(&roots) {
                let Ok(proof) = inclusion(at, size, &node);
                let record = u64::to_be_bytes(at);
                let their_leaf = tlog_tiles::record_hash(&record);
                tlog_tiles::check_record(
                    &proof.iter().map(theirs).collect(),
                    size,
                    theirs(&head.1),
                    at,
                    their_leaf,
                )
                .unwrap();
                assert!(includes(head, at, leaf(&record), &proof));
                assert!(!includes(head, at + 1, leaf(&record), &proof));
                assert!(!damaged(&proof).iter().any(|proof| includes(
                    head,
                    at,
                    leaf(&record),
                    proof
                )));

                let Ok(proof) = consistency(old.0, size, &node);
                tlog_tiles::check_tree(
                    &proof.iter().map(theirs).collect(),
                    size,
                    theirs(&head.1),
                    old.0,
                    theirs(&old.1),
                )
                .unwrap();
                assert!(extends(head, *old, &proof));
                assert!(!extends(head, (old.0, Hash::of(b"fork")), &proof));
                assert!(!extends((size, Hash::of(b"fork")), *old, &proof));
                assert!(!damaged(&proof).iter().any(|proof| extends(head, *old, proof)));
            }
            assert!(!extends(head, (size + 1, head.1), &[]) && !extends(head, (0, head.1), &[]));
        }
    }
}
