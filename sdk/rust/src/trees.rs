//! Copying a whole folder in one call.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};

use prost::Message;
use sealroom_proto::v1::ReadFolderRequest;
use sealroom_sealed::tree::{self, Fidelity};
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use crate::copies::{names_contents, with_path};
use crate::files::{QUEUE_LENGTH, SendParts};
use crate::link::call;
use crate::streams::from_sandbox;
use crate::{Error, Party, Sandbox};

/// Whether a copied folder may take the path `local`. An empty folder may be replaced if only the
/// contents were asked for. Merging into other files could not be atomic, or stay private.
fn is_free(local: &Path, contents_only: bool) -> bool {
    let Ok(existing) = local.symlink_metadata() else { return true };
    contents_only
        && existing.is_dir()
        && fs::read_dir(local).is_ok_and(|mut entries| entries.next().is_none())
}

/// A temporary folder that is removed only after its writer has stopped, which would otherwise add to it meanwhile.
struct Staging {
    /// The writer holds a read lock.
    is_wanted: Arc<RwLock<bool>>,
    folder: TempDir,
}

impl Staging {
    fn new(folder: TempDir) -> Self {
        Self { is_wanted: Arc::new(RwLock::new(true)), folder }
    }

    fn writer<F: FnOnce() -> io::Result<()>>(
        &self,
        write: F,
    ) -> impl FnOnce() -> io::Result<()> + use<F> {
        let is_wanted = Arc::clone(&self.is_wanted);
        move || {
            let is_wanted = is_wanted.read().unwrap_or_else(PoisonError::into_inner);
            if *is_wanted { write() } else { Err(io::ErrorKind::Interrupted.into()) }
        }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        *self.is_wanted.write().unwrap_or_else(PoisonError::into_inner) = false;
        allow_removal(self.folder.path());
    }
}

/// A copied folder may be read-only.
fn allow_removal(folder: &Path) {
    drop(fs::set_permissions(folder, Permissions::from_mode(0o700)));
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            allow_removal(&entry.path());
        }
    }
}

impl Sandbox {
    pub(crate) async fn write_folder(
        &self,
        local: &Path,
        path: &str,
        mut progress: impl FnMut(usize),
    ) -> Result<(), Error> {
        let folder = local.to_owned();
        let read = move |send: SendParts<'_>| tree::send(&folder, send).map_err(with_path(&folder));
        self.write_parts(path, read, |parts| progress(parts.encoded_len())).await
    }

    /// The folder is new, and appears whole or not at all.
    pub(crate) async fn read_folder(
        &self,
        path: &str,
        local: &Path,
        mut progress: impl FnMut(usize),
    ) -> Result<(), Error> {
        if !is_free(local, names_contents(path.as_ref())) {
            return Err(Error::input(format!(
                "{} exists; remove it, or name a new folder",
                local.display()
            )));
        }
        let absolute = std::path::absolute(local).map_err(with_path(local))?;
        let private = Permissions::from_mode(0o700);
        let outer = tempfile::Builder::new()
            .permissions(private.clone())
            .tempdir_in(absolute.parent().unwrap_or(&absolute));
        let outer = outer.map_err(|error| error.kind().into()).map_err(with_path(local))?;
        // Dropped after `sender`, whose end stops the writer.
        let outer = Staging::new(outer);
        // The copied folder's mode comes from the sandbox, so the outer folder keeps other users
        // out meanwhile.
        let staged = outer.folder.path().join("folder");
        fs::create_dir(&staged).map_err(with_path(local))?;
        let mut replies = call(
            Party::Sandbox,
            self.guest().read_folder(ReadFolderRequest { path: path.to_owned() }),
        )
        .await?;
        let (sender, mut arrived) = mpsc::channel(QUEUE_LENGTH);
        let folder = staged.clone();
        let writer = spawn_blocking(outer.writer(move || {
            tree::receive(&folder, Fidelity::Copy, || Ok(arrived.blocking_recv()))
        }));
        let receive = async move {
            while let Some(parts) = replies.message().await.map_err(from_sandbox)? {
                progress(parts.encoded_len());
                if sender.send(parts).await.is_err() {
                    break;
                }
            }
            Ok::<_, Error>(())
        };
        let (received, written) = tokio::join!(receive, writer);
        received.and(written.map_err(Error::input)?.map_err(with_path(local)))?;
        fs::set_permissions(&staged, private)
            .and_then(|()| fs::rename(&staged, local))
            .map_err(with_path(local))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_abandoned_copy_leaves_nothing_whenever_its_writer_runs() {
        let staging = Staging::new(tempfile::tempdir().unwrap());
        let path = staging.folder.path().to_owned();
        let (begin, begun) = std::sync::mpsc::channel();
        let [busy, late] = [(); 2].map(|()| {
            let (path, begin) = (path.clone(), begin.clone());
            staging.writer(move || {
                begin.send(()).unwrap();
                (0..500).try_for_each(|n| fs::create_dir_all(path.join(n.to_string())))
            })
        });
        let busy = std::thread::spawn(busy);
        begun.recv().unwrap();
        drop(staging);
        assert!(busy.join().unwrap().is_ok() && late().is_err() && !path.exists());
    }

    #[test]
    fn read_only_folders_are_made_removable_but_not_through_a_link() {
        let [outer, other] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let inner = outer.path().join("a/b");
        fs::create_dir_all(&inner).unwrap();
        std::os::unix::fs::symlink(other.path(), outer.path().join("link")).unwrap();
        let folders = [&inner, other.path()];
        folders
            .iter()
            .for_each(|it| fs::set_permissions(it, Permissions::from_mode(0o555)).unwrap());
        allow_removal(outer.path());
        let modes = folders.map(|it| it.metadata().unwrap().permissions().mode() & 0o777);
        assert_eq!(modes, [0o700, 0o555]);
    }

    #[test]
    fn a_folders_contents_replace_only_an_empty_folder() {
        let contents = names_contents("tree/.".as_ref());
        let whole = names_contents("tree".as_ref());
        let parent = tempfile::tempdir().unwrap();
        let [new, empty, link] = ["new", "empty", "link"].map(|name| parent.path().join(name));
        fs::create_dir(&empty).unwrap();
        std::os::unix::fs::symlink(&empty, &link).unwrap();
        assert!(is_free(&new, whole) && is_free(&new, contents) && is_free(&empty, contents));
        assert!(!is_free(&empty, whole));
        assert!(!is_free(&link, contents));
        assert!(!is_free(parent.path(), contents));
    }
}
