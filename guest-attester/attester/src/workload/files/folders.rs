//! Listing, moving and removing.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use sealroom_proto::v1::{
    FileEntry, FileKind, ListFolderResponse, MoveFileRequest, RemoveFileRequest,
};
use tonic::Status;

use super::{Access, Files, Replies};

const ENTRIES_PER_MESSAGE: usize = 128;
/// Removing recurses, and a workload must not be able to overflow the attester's stack.
const MAX_DEPTH: usize = 256;

fn describe(path: &Path) -> io::Result<FileEntry> {
    let metadata = path.symlink_metadata()?;
    let kind = match metadata.file_type() {
        kind if kind.is_file() => FileKind::File,
        kind if kind.is_dir() => FileKind::Folder,
        kind if kind.is_symlink() => FileKind::Link,
        _ => FileKind::Other,
    };
    Ok(FileEntry {
        name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        path: path.components().collect::<PathBuf>().to_string_lossy().into_owned(),
        kind: kind.into(),
        size: metadata.len(),
        mode: metadata.mode() & 0o7777,
        modified_at: metadata.mtime(),
        link_target: metadata
            .is_symlink()
            .then(|| path.read_link().ok())
            .flatten()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned(),
    })
}

/// A link that the workload swaps in meanwhile leads only to what it could remove itself.
fn remove_tree(path: &Path, depth: usize) -> io::Result<()> {
    if !path.symlink_metadata()?.is_dir() {
        return fs::remove_file(path);
    }
    if depth == MAX_DEPTH {
        return Err(io::Error::other(format!("folders nest more than {MAX_DEPTH} deep")));
    }
    fs::read_dir(path)?.try_for_each(|entry| remove_tree(&entry?.path(), depth + 1))?;
    fs::remove_dir(path)
}

impl Files {
    pub(in crate::workload) async fn stat(&self, path: String) -> Result<FileEntry, Status> {
        self.if_authorised(Access::Read, path, |path| describe(&path)).await
    }

    /// A link to a folder counts as one.
    pub(in crate::workload) async fn is_folder(&self, path: &str) -> bool {
        let resolved = self.resolve(path).await;
        let is_folder = self.as_workload(Access::Read, path, resolved, |path| Ok(path.is_dir()));
        is_folder.await.unwrap_or(false)
    }

    pub(in crate::workload) fn list(&self, path: String) -> Replies<ListFolderResponse> {
        self.stream(path, |path, sink| {
            let mut entries = Vec::new();
            for entry in fs::read_dir(path)? {
                match describe(&entry?.path()) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    entry => entries.push(entry?),
                }
                if entries.len() == ENTRIES_PER_MESSAGE {
                    sink.send(ListFolderResponse {
                        entries: std::mem::take(&mut entries),
                        last: false,
                    })?;
                }
            }
            sink.send(ListFolderResponse { entries, last: true })
        })
    }

    pub(in crate::workload) async fn make_folder(&self, path: String) -> Result<(), Status> {
        self.if_authorised(Access::Change, path, fs::create_dir_all).await
    }

    pub(in crate::workload) async fn rename(
        &self,
        MoveFileRequest { from, to }: MoveFileRequest,
    ) -> Result<(), Status> {
        let source = self.authorise(Access::Change, &from).await?;
        let target = self.authorise(Access::Change, &to).await?;
        let both = format!("{from} to {to}");
        self.as_workload(Access::Change, &both, source, |source| fs::rename(source, target)).await
    }

    pub(in crate::workload) async fn remove(
        &self,
        RemoveFileRequest { path, recursive }: RemoveFileRequest,
    ) -> Result<(), Status> {
        // An empty path would mean the whole working folder.
        if path.is_empty() {
            return Err(Status::invalid_argument("the path is empty"));
        }
        self.if_authorised(Access::Change, path, move |path| {
            // With a final slash, a link would count as its folder.
            let path = path.components().as_path();
            if recursive || !path.symlink_metadata()?.is_dir() {
                remove_tree(path, 0)
            } else {
                fs::remove_dir(path)
            }
        })
        .await
    }
}
