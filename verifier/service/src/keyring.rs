//! The keys that sign SVIDs and W3C Verifiable Credentials. Each rotation adds a numbered *generation* of them,
//! which takes effect without a restart, on every replica.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Context;
use sealroom_credentials::IssuerKeys;
use sealroom_credentials::spiffe::Bundle;
use sealroom_identity::{Anchor, Credentials};
use sealroom_util::{Sha256Digest, Timestamp};

use crate::store::{MAX_IDENTITY_LIFETIME, Tx};
use crate::vault::{Sealed, Vault};

const PREFIX: &str = "issuing/";
/// A bundle with more generations would exceed the size that its readers accept.
const MAX_PUBLISHED: usize = 16;
/// A generation stays published until all that it signed has expired, on slow clocks too.
const RETIREMENT: Duration = MAX_IDENTITY_LIFETIME.saturating_add(Duration::from_secs(300));

type Generations = BTreeMap<u32, Arc<IssuerKeys>>;
/// Decrypted keys, by the digest of their encrypted form.
type Opened = BTreeMap<Sha256Digest, Arc<IssuerKeys>>;

pub(crate) struct Keyring {
    vault: Arc<Vault>,
    anchor: Anchor,
    opened: Mutex<Opened>,
}

/// The issuing keys that are published at a given time.
pub(crate) struct Published {
    pub(crate) signer: Arc<IssuerKeys>,
    generations: Generations,
    non_confidential: bool,
}

impl Keyring {
    pub(crate) fn new(vault: Arc<Vault>, anchor: Anchor) -> Self {
        Self { vault, anchor, opened: Mutex::default() }
    }

    /// Publishes a generation that takes over at `signs_from`, and returns its number. With `None` it
    /// takes over at once, and all others are deleted.
    pub(crate) fn add(
        &self,
        tx: &Tx<'_>,
        anchor_key: &Credentials,
        signs_from: Option<Timestamp>,
        lifetime: Duration,
    ) -> anyhow::Result<u32> {
        let existing = self.unretired(tx)?;
        anyhow::ensure!(
            signs_from.is_none() || existing.len() < MAX_PUBLISHED,
            "{MAX_PUBLISHED} generations are published; wait until one retires"
        );
        for old in stored(tx)?
            .into_keys()
            .filter(|old| signs_from.is_none() || !existing.contains_key(old))
        {
            tx.keys().delete(&name(old))?;
        }
        let number = existing.last_key_value().map_or(1, |(newest, _)| newest.saturating_add(1));
        // Default to the Unix epoch, so that a clock that is set back still finds a signing key.
        let from = signs_from.unwrap_or(Timestamp::EPOCH);
        let keys = IssuerKeys::generate(&self.anchor, anchor_key, tx.now, from, lifetime)?;
        tx.keys().put(&name(number), self.vault.seal_key(&name(number), &keys)?)?;
        Ok(number)
    }

    pub(crate) fn published(&self, tx: &Tx<'_>) -> anyhow::Result<Published> {
        let generations = self.unretired(tx)?;
        let signer = generations.values().rfind(|keys| keys.signs_from() <= tx.now).cloned();
        let signer = signer.context("no issuing keys sign yet; run `rotate --drop-old`")?;
        Ok(Published { signer, generations, non_confidential: self.anchor.non_confidential })
    }

    fn unretired(&self, tx: &Tx<'_>) -> anyhow::Result<Generations> {
        let stored = stored(tx)?;
        let mut opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        let mut generations = Generations::new();
        let mut kept = Opened::new();
        for (number, sealed) in stored.into_iter().rev() {
            let digest = Sha256Digest::of(&sealed.0);
            let keys = match opened.get(&digest) {
                Some(keys) => Arc::clone(keys),
                None => Arc::new(IssuerKeys::open(
                    &self.vault.open_key(&name(number), &sealed)?,
                    &self.anchor,
                )?),
            };
            let retires_the_rest = keys.signs_from().plus(RETIREMENT) <= tx.now;
            kept.insert(digest, Arc::clone(&keys));
            generations.insert(number, keys);
            if retires_the_rest {
                break;
            }
        }
        *opened = kept;
        Ok(generations)
    }
}

fn name(number: u32) -> String {
    format!("{PREFIX}{number}")
}

fn stored(tx: &Tx<'_>) -> anyhow::Result<BTreeMap<u32, Sealed>> {
    let numbered =
        |(name, sealed): (String, Sealed)| Ok((name.trim_start_matches(PREFIX).parse()?, sealed));
    tx.keys().with_prefix(PREFIX)?.into_iter().map(numbered).collect()
}

impl Published {
    pub(crate) fn all(&self) -> Vec<&IssuerKeys> {
        self.generations.values().map(|keys| &**keys).collect()
    }

    pub(crate) fn bundle(&self) -> Bundle {
        // The sequence always rises: a new generation raises the last number, and a retirement the
        // first.
        let ends = [self.generations.first_key_value(), self.generations.last_key_value()];
        let sequence = ends.into_iter().flatten().map(|(number, _)| u64::from(*number)).sum();
        Bundle::of(&self.all(), sequence, self.non_confidential)
    }
}
