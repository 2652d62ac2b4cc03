//! The certificates and policies that records name by their SHA-256.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::rc::Rc;

use sealroom_appraisal::{Endorsements, Policy};
use sealroom_util::Sha256Digest;

use super::{Fault, broken};
use crate::Error;
use crate::disk_map::DiskMap;
use crate::error::not_genuine;
use crate::record::Event;

/// Exceeds the number of attachments that a single record can refer to.
const MAX_WAITING: usize = 4 * Endorsements::MAX_ITEMS;
const MAX_PARSED: usize = 256;

pub(super) struct Attachments {
    contents: DiskMap,
    /// The attachments since the last record, all of which the next record must name.
    waiting: HashSet<Sha256Digest>,
    policies: HashMap<Sha256Digest, Rc<Policy>>,
    endorsements: HashMap<Vec<Sha256Digest>, Rc<Endorsements>>,
}

impl Attachments {
    pub(super) fn new() -> Result<Self, Error> {
        Ok(Self {
            contents: DiskMap::new()?,
            waiting: HashSet::new(),
            policies: HashMap::new(),
            endorsements: HashMap::new(),
        })
    }

    pub(super) fn add(&mut self, content: &[u8]) -> Result<(), Error> {
        let digest = Sha256Digest::of(content);
        self.waiting.insert(digest);
        if !self.contents.put(&digest, content)? || self.waiting.len() > MAX_WAITING {
            return Err(not_genuine("an attachment was added"));
        }
        Ok(())
    }

    pub(super) fn named_by(&mut self, event: &Event) -> Result<(), Fault> {
        for digest in
            event.appraisal().iter().flat_map(|it| it.endorsements.iter().chain([&it.policy]))
        {
            self.waiting.remove(digest);
        }
        if let Event::WorkloadDefined { reference_values: Some(digest), .. } = event {
            content(&self.contents, digest)?;
            self.waiting.remove(digest);
        }
        Ok(self.require_none_waiting()?)
    }

    pub(super) fn require_none_waiting(&self) -> Result<(), Error> {
        self.waiting
            .is_empty()
            .then_some(())
            .ok_or_else(|| not_genuine("an attachment was changed, moved or added"))
    }

    pub(super) fn policy(&mut self, digest: &Sha256Digest) -> Result<Rc<Policy>, Fault> {
        cached(&mut self.policies, digest, || {
            Policy::from_toml(&content(&self.contents, digest)?).map_err(broken)
        })
    }

    pub(super) fn endorsements(
        &mut self,
        digests: &Vec<Sha256Digest>,
    ) -> Result<Rc<Endorsements>, Fault> {
        cached(&mut self.endorsements, digests, || {
            let mut set = Endorsements::default();
            for digest in digests {
                set.add_der(&content(&self.contents, digest)?).map_err(broken)?;
            }
            Ok(set)
        })
    }
}

fn content(contents: &DiskMap, digest: &Sha256Digest) -> Result<Vec<u8>, Fault> {
    Ok(contents
        .get(digest)?
        .ok_or_else(|| not_genuine(format_args!("attachment {digest} is missing")))?)
}

fn cached<K: Clone + Eq + Hash, V>(
    cache: &mut HashMap<K, Rc<V>>,
    key: &K,
    parse: impl FnOnce() -> Result<V, Fault>,
) -> Result<Rc<V>, Fault> {
    if let Some(value) = cache.get(key) {
        return Ok(Rc::clone(value));
    }
    if cache.len() >= MAX_PARSED {
        cache.clear();
    }
    let value = Rc::new(parse()?);
    cache.insert(key.clone(), Rc::clone(&value));
    Ok(value)
}
