//! A save uploads, then commits, then deletes what only the version before needed. So a crash at
//! any moment leaves one of the two versions whole.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Context;
use sealroom_guest_boot::WORKSPACE;
use sealroom_identity::ObjectId;
use sealroom_proto::v1::PauseResponse;
use sealroom_sealed::{Known, Writer, Written, tree};
use sealroom_util::Sha256Digest;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::{Snapshot, Workspace};
use crate::storage::Storage;
use crate::workload::Service;
use crate::workload::cgroups::{self, Frozen};
use crate::workload::files::Still;
use crate::{lock, log};

const FREEZE_DEADLINE: Duration = Duration::from_secs(60);
const CLOSING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::workload) enum Occasion {
    Checkpoint,
    /// The workload stays frozen.
    Last,
}

pub(super) struct Versions {
    /// The number of the version to write.
    next: u64,
    /// That of the committed version, like `known`.
    head: Option<ObjectId>,
    known: Arc<Known>,
    /// The verifier may have committed it, so no other is written until that is settled.
    uploaded: Option<(Written, Snapshot, Occasion)>,
    committed: PauseResponse,
    /// Set for good once the last version is uploaded.
    held: Option<(Still, Frozen)>,
}

impl Versions {
    pub(super) fn new(next: u64, head: Option<ObjectId>, known: Known) -> Self {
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
        Ok(self.known.packs()?.into_iter().chain(self.head).collect())
    }
}

impl Service {
    pub(in crate::workload) async fn save(
        &self,
        occasion: Occasion,
    ) -> anyhow::Result<PauseResponse> {
        let workspace = self.workspace()?;
        let announce = async {
            if occasion == Occasion::Checkpoint {
                return std::future::pending::<Infallible>().await;
            }
            loop {
                drop(self.verifier.close_workspace().await);
                sleep(CLOSING_INTERVAL).await;
            }
        };
        tokio::select! {
            saved = self.upload_and_commit(workspace, occasion) => saved,
            never = announce => match never {},
        }
    }

    async fn upload_and_commit(
        &self,
        workspace: &Arc<Workspace>,
        occasion: Occasion,
    ) -> anyhow::Result<PauseResponse> {
        let versions = &mut *workspace.versions.lock().await;
        if versions.held.is_none() {
            workspace.is_paused.store(occasion == Occasion::Last, Ordering::Relaxed);
            let upload = async {
                self.commit(workspace, versions).await?;
                self.upload(workspace, versions, occasion).await
            };
            let uploaded =
                upload.await.inspect_err(|_| workspace.is_paused.store(false, Ordering::Relaxed));
            uploaded.context("nothing was saved, and the sandbox runs on")?;
        }
        let verb = if occasion == Occasion::Last { "pause" } else { "checkpoint" };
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
        occasion: Occasion,
    ) -> anyhow::Result<()> {
        // Attempts that failed may have filled the tenant's quota.
        self.prune(workspace, versions.next, versions.objects()?).await;
        let still = match occasion {
            Occasion::Checkpoint => self.files.hold_for_a_moment().await?,
            Occasion::Last => self.files.hold_still().await?,
        };
        let frozen = timeout(FREEZE_DEADLINE, Frozen::all())
            .await
            .context("the workload does not stop")??;
        let key = workspace.key.clone();
        let version = versions.next;
        let known = Arc::clone(&versions.known);
        let mut storage = Storage::new(workspace.storage_token, self.origin.opener.clone());
        let upload = move || {
            let writer = Writer::new(&mut storage, &key, version, &known);
            let mut writer =
                if occasion == Occasion::Checkpoint { writer.remembering() } else { writer };
            tree::seal(WORKSPACE.as_ref(), &mut writer)?;
            let written = writer.finish()?;
            storage
                .put(ObjectId::head(version, &Sha256Digest::of(&written.head)), &written.head)?;
            io::Result::Ok((written, Snapshot::take(), occasion))
        };
        let uploaded = spawn_blocking(upload).await?;
        self.disk.check()?;
        versions.uploaded = Some(uploaded?);
        versions.held = (occasion == Occasion::Last).then_some((still, frozen));
        Ok(())
    }

    /// Commits what is uploaded, if anything is.
    async fn commit(&self, workspace: &Workspace, versions: &mut Versions) -> anyhow::Result<()> {
        let Some((written, _, occasion)) = &versions.uploaded else { return Ok(()) };
        let hash = Sha256Digest::of(&written.head);
        let version = versions.next;
        self.verifier.commit_workspace(hash, *occasion == Occasion::Checkpoint).await?;
        let Some((written, snapshot, _)) = versions.uploaded.take() else { return Ok(()) };
        let Written { content_bytes, uploaded_bytes, known, .. } = written;
        versions.next = version + 1;
        versions.head = Some(ObjectId::head(version, &hash));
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

    /// What this leaves only takes room, and the next save tries again.
    async fn prune(&self, workspace: &Workspace, version: u64, kept: BTreeSet<ObjectId>) {
        let mut storage = Storage::new(workspace.storage_token, self.origin.opener.clone());
        drop(spawn_blocking(move || storage.prune(version, kept)).await);
    }
}
