//! A sealed workspace: restored before anything runs, and sealed again by a pause.
//!
//! A pause uploads, then commits, then deletes what only the version before needed. So a crash at
//! any moment leaves one of the two versions whole.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use sealroom_channel::Opener;
use sealroom_formats::Sha256Digest;
use sealroom_guest_boot::WORKSPACE;
use sealroom_identity::{ObjectId, ShelfToken};
use sealroom_proto::v1::PauseResponse;
use sealroom_sealed::{Key, Known, Reader, Writer, Written, tree};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::Service;
use super::cgroups::Frozen;
use super::files::Still;
use crate::shelf::Shelf;
use crate::verifier::Verifier;

const FREEZE_DEADLINE: Duration = Duration::from_secs(60);

pub(super) struct Workspace {
    name: String,
    shelf: ShelfToken,
    key: Key,
    /// The number of the version that this sandbox may write.
    lease: u64,
    /// The version that it started from.
    head: Option<ObjectId>,
    known: Known,
    is_paused: AtomicBool,
    /// Once this is set the verifier may have committed it, so nothing changes any more.
    uploaded: Mutex<Option<(Written, Still, Frozen)>>,
}

fn explain(error: io::Error, version: u64) -> anyhow::Error {
    let advice = match error.kind() {
        io::ErrorKind::NotFound => "this host lacks it; an older copy is refused as a rollback",
        io::ErrorKind::StorageFull => "it does not fit; give the sandbox more --memory or --disk",
        _ => return anyhow::Error::new(error).context(format!("version {version}")),
    };
    anyhow::anyhow!("version {version}: {advice}")
}

impl Workspace {
    pub(super) async fn restore(verifier: &Verifier, opener: &Opener) -> anyhow::Result<Self> {
        let (record, key, lease) = verifier.open_workspace().await?;
        let (shelf, key) = (record.shelf_token.parse()?, Key::new(key.expose())?);
        let (mut head, mut known) = (None, Known::default());
        if record.version > 0 {
            let (hash, source, key) =
                (record.hash.parse()?, Shelf::new(shelf, opener.clone()), key.clone());
            let head = *head.insert(ObjectId::head(record.version, &hash));
            let restore = move || {
                let mut reader = Reader::open(source, key, head, Some(hash))?;
                tree::restore(WORKSPACE.as_ref(), &mut reader).map(|()| reader.into_known())
            };
            known =
                spawn_blocking(restore).await?.map_err(|error| explain(error, record.version))?;
        }
        Ok(Self {
            name: record.name,
            shelf,
            key,
            lease,
            head,
            known,
            is_paused: false.into(),
            uploaded: Mutex::default(),
        })
    }

    pub(super) fn is_paused(&self) -> bool {
        self.is_paused.load(Ordering::Relaxed)
    }

    fn upload(&self, shelf: &mut Shelf) -> io::Result<Written> {
        // Attempts that failed may have filled the tenant's quota.
        shelf.prune(self.lease, self.known.packs()?.into_iter().chain(self.head).collect())?;
        let mut writer = Writer::new(shelf, &self.key, self.lease, &self.known);
        tree::seal(WORKSPACE.as_ref(), &mut writer)?;
        let written = writer.finish()?;
        shelf
            .put(ObjectId::head(self.lease, &Sha256Digest::of(&written.head)), &written.head)
            .map(|()| written)
    }
}

impl Service {
    pub(super) async fn seal_workspace(self: Arc<Self>) -> anyhow::Result<PauseResponse> {
        let workspace = self
            .workspace
            .get()
            .context("this sandbox has no workspace to keep; create one with --workspace")?;
        let mut uploaded = workspace.uploaded.lock().await;
        workspace.is_paused.store(true, Ordering::Relaxed);
        let (written, ..) = match &mut *uploaded {
            Some(uploaded) => uploaded,
            none => {
                let outcome = self
                    .upload(workspace)
                    .await
                    .inspect_err(|_| workspace.is_paused.store(false, Ordering::Relaxed));
                none.insert(outcome.context("nothing was saved, and the sandbox runs on")?)
            }
        };
        let (hash, version) = (Sha256Digest::of(&written.head), workspace.lease);
        self.verifier
            .commit_workspace(hash)
            .await
            .context("the workspace is uploaded, but may not be committed; repeat the pause")?;

        let kept: BTreeSet<_> =
            written.packs.iter().copied().chain([ObjectId::head(version, &hash)]).collect();
        let mut shelf = Shelf::new(workspace.shelf, self.origin.opener.clone());
        // The next pause does it too.
        drop(spawn_blocking(move || shelf.prune(version, kept)).await);
        let Written { content_bytes, uploaded_bytes, .. } = *written;
        Ok(PauseResponse {
            workspace: workspace.name.clone(),
            version,
            hash: hash.to_string(),
            content_bytes,
            uploaded_bytes,
            usage: Some(super::cgroups::usage()?),
        })
    }

    async fn upload(&self, workspace: &Arc<Workspace>) -> anyhow::Result<(Written, Still, Frozen)> {
        let still = self.files.hold_still().await?;
        let frozen = timeout(FREEZE_DEADLINE, Frozen::all())
            .await
            .context("the workload does not stop")??;
        let (workspace, mut shelf) =
            (Arc::clone(workspace), Shelf::new(workspace.shelf, self.origin.opener.clone()));
        let written = spawn_blocking(move || workspace.upload(&mut shelf)).await?;
        self.disk.check()?;
        Ok((written?, still, frozen))
    }
}
