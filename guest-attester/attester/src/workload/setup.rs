//! Sets up what the claimant (the client that takes this sandbox) asks for before anything runs: a scratch disk,
//! a sealed workspace (an encrypted copy of `/workspace` that outlives the sandbox), or a job.

use std::io;
use std::os::unix::fs::chown;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, anyhow, ensure};
use sealroom_guest_boot::{Faults, IMAGE, View, WORKSPACE, outer_id};
use sealroom_sealed::{Owner, tree};
use tokio_stream::StreamExt;
use tonic::Status;
use tonic::codegen::BoxStream;

use super::job::Job;
use super::workspace::Workspace;
use super::{Replies, Service, children, kill_all};

impl Service {
    /// Starts the interpreter for the first Python cell, if the image asks for that. The set-up must find
    /// `/workspace` unused if it has files to put there.
    pub(crate) async fn preload(&self) -> io::Result<()> {
        let modules = &self.confinement.settings().preload;
        if modules.is_empty() || image_files()?.is_some() {
            return Ok(());
        }
        self.contexts.spare.start(modules).await
    }

    /// Only the first call does anything. A client that leaves does not cancel it.
    pub(crate) fn set_up_once(self: &Arc<Self>) {
        self.setup_begun.call_once(|| {
            let service = Arc::clone(self);
            tokio::spawn(async move {
                service.ready.set(service.set_up().await.map_err(|error| format!("{error:#}")))
            });
        });
    }

    async fn set_up(self: &Arc<Self>) -> anyhow::Result<()> {
        let setup = self.verifier.setup().context("the sandbox is not claimed")?;
        // The preloaded interpreter sees the guest's first files, through a writable system.
        let keeps_view = setup.disk_mib == 0
            && setup.workspace.is_empty()
            && children::view(&self.verifier) == View::Writable;
        if !keeps_view && self.contexts.spare.discard().await? {
            self.confinement.renew_views();
        }
        if setup.disk_mib > 0 {
            self.mount_disk(setup.disk_mib).await?;
        }
        if !setup.workspace.is_empty() {
            // The verifier refuses this too, but a receipt's reader need not trust that.
            ensure!(!self.verifier.is_locked(), "a locked sandbox takes no workspace");
            let workspace = Workspace::restore(self, setup.disk_mib == 0).await;
            let workspace =
                workspace.with_context(|| format!("cannot open workspace {}", setup.workspace))?;
            self.workspace.get_or_init(|| Arc::new(workspace));
            tokio::spawn(Arc::clone(self).checkpoint_periodically(setup.checkpoint_seconds));
        } else {
            self.copy_image_files().await?;
        }
        if self.verifier.is_locked() {
            super::files::create_client_folders(self.owner())?;
        } else {
            // Later the workload may have left no room for the overlay's own files.
            let confinement = Arc::clone(&self.confinement);
            let built = tokio::task::spawn_blocking(move || confinement.entrance(View::Writable));
            built.await?.map_err(|error| explain("the writable system", &error))?;
        }
        if setup.is_job {
            ensure!(!self.entry.is_empty(), "a job needs an image with an `entry` command");
            self.job.get_or_init(Job::default);
            return Ok(());
        }
        self.start_entry().await.context("cannot start the entry command")
    }

    /// The image's user.
    pub(super) fn owner(&self) -> Owner {
        let user = &self.confinement.settings().user;
        Owner { uid: outer_id(user.uid), gid: outer_id(user.gid) }
    }

    /// Fills the empty `/workspace` from the image's. The folder itself stays the user's.
    pub(super) async fn copy_image_files(&self) -> anyhow::Result<()> {
        let owner = self.owner();
        let copy = move || {
            let Some(source) = image_files()? else { return Ok(()) };
            tree::copy(&source, owner, WORKSPACE.as_ref())?;
            chown(WORKSPACE, Some(owner.uid), Some(owner.gid))
        };
        let copied = tokio::task::spawn_blocking(copy).await?;
        copied.map_err(|error| explain("the image's /workspace", &error))
    }

    async fn mount_disk(&self, mib: u32) -> anyhow::Result<()> {
        let confinement = Arc::clone(&self.confinement);
        let mount = move || {
            let mut key = Box::new([0; 32]);
            aws_lc_rs::rand::fill(&mut *key)?;
            anyhow::Ok(sealroom_guest_boot::mount_scratch_disk(mib, &key, &confinement)?)
        };
        let faults = tokio::task::spawn_blocking(mount).await??;
        let disk = self.disk.clone();
        disk.0.get_or_init(|| faults);
        // Kill the workload on a fault: a program could take the I/O error for the end of its input,
        // and go on.
        std::thread::Builder::new().spawn(move || {
            disk.0.get().inspect(|faults| faults.wait());
            kill_all();
        })?;
        Ok(())
    }
}

/// The image's own `/workspace`, unless it is empty.
fn image_files() -> io::Result<Option<PathBuf>> {
    let folder = PathBuf::from(format!("{IMAGE}{WORKSPACE}"));
    Ok(folder.read_dir()?.next().map(|_| folder))
}

fn explain(what: &str, error: &io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::StorageFull => {
            anyhow!("{what} does not fit; give the sandbox more --memory or --disk")
        }
        _ => anyhow!("cannot set up {what}: {error}"),
    }
}

/// The scratch disk, once there is one.
#[derive(Clone, Default)]
pub(super) struct Disk(Arc<OnceLock<Faults>>);

impl Disk {
    /// Fails if anything that was read from the workspace so far could be wrong.
    pub(super) fn check(&self) -> io::Result<()> {
        self.0.get().map_or(Ok(()), Faults::check)
    }

    /// If the disk has had a fault, replaces the reply that tells how a program ended with an error.
    pub(super) fn with_integrity_check<T: Send + 'static>(
        &self,
        replies: Replies<T>,
        is_end: fn(&T) -> bool,
    ) -> BoxStream<T> {
        let disk = self.clone();
        Box::pin(replies.map(move |reply| {
            if reply.as_ref().is_ok_and(is_end) {
                disk.check().map_err(|error| Status::data_loss(error.to_string()))?;
            }
            reply
        }))
    }
}
