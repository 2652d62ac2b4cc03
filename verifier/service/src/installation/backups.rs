//! The `backup` and `restore` commands.

use std::fs::File;
use std::io::{BufReader, BufWriter};
use std::path::Path;

use anyhow::{Context, ensure};
use sealroom_audit::record::Event;
use sealroom_util::{Timestamp, file};

use super::{Installation, Unlocked};
use crate::store::Store;
use crate::vault::master;

impl Unlocked {
    /// Safe while the verifier is serving.
    pub(crate) fn back_up(&self, path: &Path, now: Timestamp) -> anyhow::Result<()> {
        ensure!(!path.try_exists()?, "{} exists, and `backup` overwrites nothing", path.display());
        let staged = file::Staged::private(path)?;
        self.store.write(now, |tx| tx.log().record(Event::BackedUp))?;
        let written = self
            .store
            .read(now, |tx| tx.backups().write(&self.vault, BufWriter::new(staged.file())));
        written.with_context(|| path.display().to_string())?;
        Ok(staged.commit()?)
    }
}

impl Installation {
    /// Returns the time of the backup.
    pub(crate) fn restore(&self, path: &Path, now: Timestamp) -> anyhow::Result<Timestamp> {
        let input = BufReader::new(File::open(path).with_context(|| path.display().to_string())?);
        let config = self.prepare()?;
        let master = master::open(&config.master_key, false)
            .context("a restore takes the backup's master key")?;
        let restored = Store::connect(&config.database, true)?.write(now, |tx| {
            tx.backups().restore(input, |tx| {
                self.vault_and_trust(tx, &*master)
                    .map(|(vault, trust)| (vault, trust.evidence_kind()))
            })
        });
        let backup_at =
            restored.with_context(|| format!("cannot restore {}", path.display()))?.into_inner();
        self.unlock().map(|_| backup_at)
    }
}
