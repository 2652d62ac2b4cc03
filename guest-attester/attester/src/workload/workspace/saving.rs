//! A save of `/workspace` uploads an encrypted version to the host, then commits it at the verifier, then
//! deletes what only the version before needed. So a crash at any moment leaves one of the two versions whole.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Context;
use sealroom_guest_boot::{LAYER, WORKLOAD_ROOT, WORKSPACE};
use sealroom_identity::ObjectId;
use sealroom_proto::v1::PauseResponse;
use sealroom_sealed::{Known, Owner, Reader, Writer, Written, tree};
use sealroom_util::Sha256Digest;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::{Snapshot, Workspace};
use crate::storage::Storage;
use crate::workload::Service;
use crate::workload::cgroups::{self, Frozen};
use crate::workload::files::WriteBlock;
use crate::{lock, log};

const FREEZE_DEADLINE: Duration = Duration::from_secs(60);
const CLOSING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::workload) enum SaveKind {
    Checkpoint,
    /// For a pause or the sandbox's end. The workload stays frozen.
    Last,
}

pub(super) struct Versions {
    /// The number of the version to write.
    next: u64,
    /// The committed version's number, and the hash of its head: the root object, which lists the packs that
    /// hold its content.
    head: Option<(u64, Sha256Digest)>,
    /// The content that the committed version has already stored.
    known: Arc<Known>,
    /// An upload that the verifier may or may not have committed. No other starts until that is known.
    uploaded: Option<(Written, Snapshot, SaveKind)>,
    committed: PauseResponse,
    /// Keeps the workspace unchanged once the final version is uploaded.
    held: Option<(WriteBlock, Frozen)>,
}

impl Versions {
    pub(super) fn new(next: u64, head: Option<(u64, Sha256Digest)>, known: Known) -> Self {
        Self {
            next,
            head,
            known: Arc::new(known),
            uploaded: None,
            committed: Default::default(),
            held: None,
        }
    }

    fn objects(&self) -> io::Result<BTreeSet<ObjectId>> {
        let head = self.head.map(|(version, hash)| ObjectId::head(version, &hash));
        Ok(self.known.packs()?.into_iter().chain(head).collect())
    }
}

impl Service {
    pub(in crate::workload) async fn save(&self, kind: SaveKind) -> anyhow::Result<PauseResponse> {
        let workspace = self.workspace()?;
        let announce = async {
            if kind == SaveKind::Checkpoint {
                return std::future::pending::<Infallible>().await;
            }
            loop {
                drop(self.verifier.close_workspace().await);
                sleep(CLOSING_INTERVAL).await;
            }
        };
        tokio::select! {
            saved = self.upload_and_commit(workspace, kind) => saved,
            never = announce => match never {},
        }
    }

    async fn upload_and_commit(
        &self,
        workspace: &Arc<Workspace>,
        kind: SaveKind,
    ) -> anyhow::Result<PauseResponse> {
        let versions = &mut *workspace.versions.lock().await;
        if versions.held.is_none() {
            workspace.is_paused.store(kind == SaveKind::Last, Ordering::Relaxed);
            let upload = async {
                self.commit(workspace, versions).await?;
                self.upload(workspace, versions, kind).await
            };
            let uploaded =
                upload.await.inspect_err(|_| workspace.is_paused.store(false, Ordering::Relaxed));
            uploaded.context("nothing was saved, and the sandbox keeps running")?;
        }
        let verb = if kind == SaveKind::Last { "pause" } else { "checkpoint" };
        let committed = self.commit(workspace, versions).await;
        committed.with_context(|| {
            format!("the workspace is uploaded, but may not be committed; repeat the {verb}")
        })?;
        Ok(PauseResponse { usage: Some(cgroups::usage()?), ..versions.committed.clone() })
    }

    async fn upload(
        &self,
        workspace: &Arc<Workspace>,
        versions: &mut Versions,
        kind: SaveKind,
    ) -> anyhow::Result<()> {
        // Attempts that failed may have filled the owner's storage quota on this host.
        self.prune(workspace, versions.next, versions.objects()?).await;
        let write_block = match kind {
            SaveKind::Checkpoint => self.files.delay_writes().await?,
            SaveKind::Last => self.files.refuse_writes().await?,
        };
        let frozen = timeout(FREEZE_DEADLINE, Frozen::all())
            .await
            .context("the workload does not stop")??;
        let key = workspace.key.clone();
        let version = versions.next;
        let known = Arc::clone(&versions.known);
        let [mut storage, source] =
            [(); 2].map(|()| Storage::new(workspace.storage_token, self.launch.opener.clone()));
        let (owner, image) = (self.owner(), self.launch.image);
        let others = workspace.layers.others.clone();
        let committed = versions.head.filter(|_| !others.is_empty());
        let upload = move || {
            let writer = Writer::new(&mut storage, &key, version, &known);
            let mut writer =
                if kind == SaveKind::Checkpoint { writer.remembering() } else { writer };
            tree::seal(WORKSPACE.as_ref(), owner, &mut writer)?;
            let root = Owner { uid: WORKLOAD_ROOT, gid: WORKLOAD_ROOT };
            tree::layers::seal(image, LAYER.as_ref(), root, &mut writer)?;
            if let Some((number, hash)) = committed {
                let head = ObjectId::head(number, &hash);
                let mut earlier = Reader::open(source, key.clone(), head, Some(hash))?;
                tree::layers::keep(&others, &mut earlier, &mut writer)?;
            }
            let written = writer.finish()?;
            storage
                .put(ObjectId::head(version, &Sha256Digest::of(&written.head)), &written.head)?;
            io::Result::Ok((written, Snapshot::take(), kind))
        };
        let uploaded = spawn_blocking(upload).await?;
        self.disk.check()?;
        versions.uploaded = Some(uploaded?);
        versions.held = (kind == SaveKind::Last).then_some((write_block, frozen));
        Ok(())
    }

    /// Commits what is uploaded, if anything is.
    async fn commit(&self, workspace: &Workspace, versions: &mut Versions) -> anyhow::Result<()> {
        let Some((written, _, kind)) = &versions.uploaded else { return Ok(()) };
        let hash = Sha256Digest::of(&written.head);
        let version = versions.next;
        self.verifier.commit_workspace(hash, *kind == SaveKind::Checkpoint).await?;
        let Some((written, snapshot, _)) = versions.uploaded.take() else { return Ok(()) };
        let Written { content_bytes, uploaded_bytes, known, .. } = written;
        versions.next = version + 1;
        versions.head = Some((version, hash));
        versions.known = Arc::new(known);
        versions.committed = PauseResponse {
            workspace: workspace.name.clone(),
            version,
            hash: hash.to_string(),
            content_bytes,
            uploaded_bytes,
            usage: None,
        };
        log::write(format_args!("saved version {version} of the workspace"));
        *lock(&workspace.snapshot) = snapshot;
        lock(&workspace.problem).clear();
        self.prune(workspace, version, versions.objects()?).await;
        Ok(())
    }

    /// If this fails, the leftovers only waste space, and the next save tries again.
    async fn prune(&self, workspace: &Workspace, version: u64, kept: BTreeSet<ObjectId>) {
        let mut storage = Storage::new(workspace.storage_token, self.launch.opener.clone());
        drop(spawn_blocking(move || storage.prune(version, kept)).await);
    }
}
