//! A sealed workspace: an encrypted copy of `/workspace` and of the changes to the system, which the host stores.
//! It is restored before anything runs, and sealed again by each checkpoint (a save while the sandbox keeps
//! running), by a pause and by the sandbox's end.

mod autosave;
mod capacity;
mod changes;
mod layers;
mod saving;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use sealroom_guest_boot::{LAYER, WORKSPACE};
use sealroom_identity::{ObjectId, StorageToken};
use sealroom_proto::v1;
use sealroom_sealed::{Key, Reader, tree};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use self::changes::Snapshot;
use self::layers::Layers;
pub(super) use self::saving::SaveKind;
use self::saving::Versions;
use super::{Service, children};
use crate::storage::Storage;
use crate::{lock, log};

pub(super) struct Workspace {
    name: String,
    storage_token: StorageToken,
    key: Key,
    layers: Layers,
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
    pub(super) async fn restore(service: &Service, is_in_memory: bool) -> anyhow::Result<Self> {
        let (record, key, lease) = service.verifier.open_workspace().await?;
        let storage_token = record.storage_token.parse()?;
        let key = Key::new(key.expose())?;
        let image = service.launch.image;
        let mut head = None;
        let (known, saved) = if record.version == 0 {
            service.copy_image_files().await?;
            Default::default()
        } else {
            let hash = record.hash.parse()?;
            let source = Storage::new(storage_token, service.launch.opener.clone());
            let key = key.clone();
            let confinement = Arc::clone(&service.confinement);
            head = Some((record.version, hash));
            let restore = move || {
                let head = ObjectId::head(record.version, &hash);
                let mut reader = Reader::open(source, key, head, Some(hash))?;
                let mut fill = || {
                    let first = tree::restore(WORKSPACE.as_ref(), &mut reader)?;
                    tree::layers::restore(first, image, LAYER.as_ref(), &mut reader)
                };
                let saved = if is_in_memory { capacity::with_slack(fill) } else { fill() }?;
                if saved.contains(&image) {
                    layers::uncover_mount_points(LAYER.as_ref())?;
                    confinement.renew_views();
                }
                Ok((reader.into_known(), saved))
            };
            spawn_blocking(restore).await?.map_err(|error| explain(error, record.version))?
        };
        let layers = Layers::of(&saved, image, children::view(&service.verifier));
        layers.notices.iter().for_each(log::write);
        Ok(Self {
            name: record.name,
            storage_token,
            key,
            layers,
            is_paused: false.into(),
            versions: Mutex::new(Versions::new(lease, head, known)),
            snapshot: spawn_blocking(Snapshot::take).await?.into(),
            problem: Default::default(),
        })
    }

    /// What its user should know about the restored version.
    pub(super) fn notices(&self) -> Vec<String> {
        self.layers.notices.clone()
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
