//! The generations of issuing keys, one file each. A new file takes effect without a restart.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Context;
use sealroom_credentials::IssuerKeys;
use sealroom_credentials::spiffe::Bundle;
use sealroom_formats::{Sha256Digest, Timestamp, file};
use sealroom_identity::{Anchor, Credentials};
use zeroize::Zeroizing;

use crate::store::MAX_IDENTITY_LIFETIME;

const MAX_FILE_BYTES: u64 = 64 << 10;
/// A bundle with more would pass the size that its readers take.
const MAX_PUBLISHED: usize = 16;
/// A generation stays published until all that it signed has expired, on slow clocks too.
const RETIREMENT: Duration = MAX_IDENTITY_LIFETIME.saturating_add(Duration::from_secs(300));

type Generations = BTreeMap<u32, Arc<IssuerKeys>>;
/// By the digest of their file, so that a replaced file takes effect.
type Opened = BTreeMap<Sha256Digest, Arc<IssuerKeys>>;

pub(crate) struct Keyring {
    folder: PathBuf,
    anchor: Anchor,
    opened: Mutex<Opened>,
}

/// The keys of one moment.
pub(crate) struct Published {
    pub(crate) signer: Arc<IssuerKeys>,
    generations: Generations,
    simulated: bool,
}

impl Keyring {
    pub(crate) fn at(folder: PathBuf, anchor: Anchor) -> Self {
        Self { folder, anchor, opened: Mutex::default() }
    }

    /// Publishes a generation that takes over at `signs_from`, and returns its number. With `None` it
    /// takes over at once, and all others are deleted.
    pub(crate) fn add(
        &self,
        anchor_key: &Credentials,
        now: Timestamp,
        signs_from: Option<Timestamp>,
        lifetime: Duration,
    ) -> anyhow::Result<u32> {
        fs::create_dir_all(&self.folder)?;
        let lock = fs::File::open(&self.folder)?;
        lock.lock()?;
        let existing = self.unretired(now)?;
        anyhow::ensure!(
            signs_from.is_none() || existing.len() < MAX_PUBLISHED,
            "{MAX_PUBLISHED} generations are published; wait until one retires"
        );
        let number = existing.last_key_value().map_or(1, |(newest, _)| newest.saturating_add(1));
        // From the start of time, so that a clock which is set back still finds a signer.
        let from = signs_from.unwrap_or(Timestamp::EPOCH);
        let keys = IssuerKeys::generate(&self.anchor, anchor_key, now, from, lifetime)?;
        IssuerKeys::open(&keys, &self.anchor).context("this is not the anchor's key")?;
        file::write_private(&self.path(number), &keys)?;
        for old in self.numbers()?.into_iter().filter(|old| signs_from.is_none() && *old < number) {
            fs::remove_file(self.path(old))?;
        }
        Ok(number)
    }

    pub(crate) fn published(&self, now: Timestamp) -> anyhow::Result<Published> {
        let generations = self.unretired(now)?;
        let signer = generations.values().rfind(|keys| keys.signs_from() <= now).cloned();
        let signer = signer.with_context(|| {
            format!("{} has no keys that sign yet; run `rotate --drop-old`", self.folder.display())
        })?;
        Ok(Published { signer, generations, simulated: self.anchor.simulated })
    }

    fn numbers(&self) -> anyhow::Result<Vec<u32>> {
        let mut numbers = Vec::new();
        for entry in
            fs::read_dir(&self.folder).with_context(|| self.folder.display().to_string())?
        {
            let name = entry?.file_name();
            numbers.extend(
                name.to_str().and_then(|name| name.strip_suffix(".json")?.parse::<u32>().ok()),
            );
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    fn unretired(&self, now: Timestamp) -> anyhow::Result<Generations> {
        let mut opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut generations, mut kept) = (Generations::new(), Opened::new());
        for number in self.numbers()?.into_iter().rev() {
            let keys = self.open(number, &opened, &mut kept)?;
            let retires_the_rest = keys.signs_from().plus(RETIREMENT) <= now;
            generations.insert(number, keys);
            if retires_the_rest {
                break;
            }
        }
        *opened = kept;
        Ok(generations)
    }

    fn open(
        &self,
        number: u32,
        known: &Opened,
        kept: &mut Opened,
    ) -> anyhow::Result<Arc<IssuerKeys>> {
        let path = self.path(number);
        let bytes = Zeroizing::new(file::read(&path, MAX_FILE_BYTES)?);
        let digest = Sha256Digest::of(&bytes);
        let open = || IssuerKeys::open(&bytes, &self.anchor).map(Arc::new);
        let keys = known
            .get(&digest)
            .cloned()
            .map_or_else(open, Ok)
            .with_context(|| path.display().to_string())?;
        kept.insert(digest, Arc::clone(&keys));
        Ok(keys)
    }

    fn path(&self, number: u32) -> PathBuf {
        self.folder.join(format!("{number}.json"))
    }
}

impl Published {
    pub(crate) fn all(&self) -> Vec<&IssuerKeys> {
        self.generations.values().map(|keys| &**keys).collect()
    }

    pub(crate) fn bundle(&self) -> Bundle {
        // A new generation raises one end, and a retirement the other.
        let ends = [self.generations.first_key_value(), self.generations.last_key_value()];
        let sequence = ends.into_iter().flatten().map(|(number, _)| u64::from(*number)).sum();
        Bundle::of(&self.all(), sequence, self.simulated)
    }
}
