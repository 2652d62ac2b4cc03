//! A sealed workspace: an encrypted copy of `/workspace`, which the host stores. It is restored before anything
//! runs, and sealed again by each checkpoint (a save while the sandbox keeps running), by a pause and by the
//! sandbox's end.

mod autosave;
mod capacity;
mod changes;
mod saving;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use sealroom_channel::Opener;
use sealroom_guest_boot::WORKSPACE;
use sealroom_identity::{ObjectId, StorageToken};
use sealroom_proto::v1;
use sealroom_sealed::{Key, Known, Reader, tree};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use self::changes::Snapshot;
pub(super) use self::saving::SaveKind;
use self::saving::Versions;
use super::Service;
use crate::lock;
use crate::storage::Storage;
use crate::verifier::Verifier;

pub(super) struct Workspace {
    name: String,
    storage_token: StorageToken,
    key: Key,
    is_paused: AtomicBool,
    /// Held for a whole save.
    versions: Mutex<Versions>,
    /// Taken with the latest committed version.
    snapshot: std::sync::Mutex<Snapshot>,
    /// Why the latest automatic checkpoint failed.
    problem: std::sync::Mutex<String>,
}

fn explain(error: io::Error, version: u64) -> anyhow::Error {
    let advice = match error.kind() {
        io::ErrorKind::NotFound => {
            "this host does not have it; an older copy is refused as a rollback"
        }
        io::ErrorKind::StorageFull => "it does not fit; give the sandbox more --memory or --disk",
        _ => return anyhow::Error::new(error).context(format!("version {version}")),
    };
    anyhow::anyhow!("version {version}: {advice}")
}

impl Workspace {
    pub(super) async fn restore(
        verifier: &Verifier,
        opener: &Opener,
        is_in_memory: bool,
    ) -> anyhow::Result<Self> {
        let (record, key, lease) = verifier.open_workspace().await?;
        let storage_token = record.storage_token.parse()?;
        let key = Key::new(key.expose())?;
        let mut head = None;
        let mut known = Known::default();
        if record.version > 0 {
            let hash = record.hash.parse()?;
            let source = Storage::new(storage_token, opener.clone());
            let key = key.clone();
            let head = *head.insert(ObjectId::head(record.version, &hash));
            let restore = move || {
                let mut reader = Reader::open(source, key, head, Some(hash))?;
                let mut fill = || tree::restore(WORKSPACE.as_ref(), &mut reader);
                if is_in_memory { capacity::with_slack(fill) } else { fill() }
                    .map(|()| reader.into_known())
            };
            known =
                spawn_blocking(restore).await?.map_err(|error| explain(error, record.version))?;
        }
        Ok(Self {
            name: record.name,
            storage_token,
            key,
            is_paused: false.into(),
            versions: Mutex::new(Versions::new(lease, head, known)),
            snapshot: spawn_blocking(Snapshot::take).await?.into(),
            problem: Default::default(),
        })
    }

    pub(super) fn is_paused(&self) -> bool {
        self.is_paused.load(Ordering::Relaxed)
    }

    pub(super) async fn unsaved(&self) -> anyhow::Result<v1::Unsaved> {
        let saved = *lock(&self.snapshot);
        let unsaved = spawn_blocking(move || saved.changes_since()).await?;
        Ok(v1::Unsaved { problem: lock(&self.problem).clone(), ..unsaved })
    }
}

impl Service {
    pub(super) fn workspace(&self) -> anyhow::Result<&Arc<Workspace>> {
        self.workspace
            .get()
            .context("this sandbox has no workspace to keep; create one with --workspace")
    }
}
