//! Listing, moving, removing and watching a sandbox's files. Relative paths start at the working
//! folder, and `~` is the home folder.

use sealroom_proto::v1;
use serde::Serialize;
use tonic::Streaming;

use crate::link::call;
use crate::streams::{next, queued};
use crate::{Error, Party, Sandbox};

/// A file, a folder or a link, which is described and not followed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Entry {
    /// The name, without its folder.
    pub name: String,
    /// The absolute path.
    pub path: String,
    /// What it is.
    pub kind: EntryKind,
    /// The size in bytes.
    pub size: u64,
    /// The permission bits.
    pub mode: u32,
    /// The modification time, in seconds since 1970.
    pub modified_at: i64,
    /// Where a link points.
    pub link_target: Option<String>,
}

/// What an [`Entry`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum EntryKind {
    /// A regular file.
    File,
    /// A folder.
    Folder,
    /// A symbolic link.
    Link,
    /// A pipe, a socket or a device.
    Other,
}

/// What happened in a watched folder. A move is a removal and a creation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Change {
    /// The entry was created.
    Created,
    /// Its content changed.
    Written,
    /// The entry was removed.
    Removed,
    /// Its mode or its times changed.
    Attributes,
    /// Changes came faster than they were read, and some were lost.
    Overflow,
}

/// The changes in a folder, until this is dropped.
pub struct Watch(Streaming<v1::FileEvent>);

impl Watch {
    /// The next change, and its path from the watched folder.
    pub async fn next(&mut self) -> Result<(Change, String), Error> {
        loop {
            let event = next(&mut self.0).await?;
            let change = match event.change() {
                v1::FileChange::Watching => continue,
                v1::FileChange::Created => Change::Created,
                v1::FileChange::Written => Change::Written,
                v1::FileChange::Removed => Change::Removed,
                v1::FileChange::Attributes => Change::Attributes,
                v1::FileChange::Overflow => Change::Overflow,
            };
            return Ok((change, event.path));
        }
    }
}

impl Entry {
    fn parse(entry: v1::FileEntry) -> Self {
        let kind = match entry.kind() {
            v1::FileKind::File => EntryKind::File,
            v1::FileKind::Folder => EntryKind::Folder,
            v1::FileKind::Link => EntryKind::Link,
            v1::FileKind::Other => EntryKind::Other,
        };
        let v1::FileEntry { name, path, size, mode, modified_at, link_target, .. } = entry;
        Self {
            name,
            path,
            kind,
            size,
            mode,
            modified_at,
            link_target: (kind == EntryKind::Link).then_some(link_target),
        }
    }

    /// Refuses a name that leads out of the folder, since a caller may join it to a local path.
    fn parse_listed(entry: v1::FileEntry) -> Result<Self, Error> {
        if std::path::Path::new(&entry.name).file_name().is_none_or(|name| *name != *entry.name) {
            return Err(Error::malformed(
                Party::Sandbox,
                format!("{:?} is not a file's name", entry.name),
            ));
        }
        Ok(Self::parse(entry))
    }
}

impl Sandbox {
    /// Describes `path`.
    pub async fn stat(&self, path: &str) -> Result<Entry, Error> {
        queued(self.guest().stat_file(v1::StatFileRequest { path: path.to_owned() }))
            .await
            .map(Entry::parse)
    }

    /// A folder's entries, in order of name. No name leads out of the folder.
    pub async fn list_folder(&self, path: &str) -> Result<Vec<Entry>, Error> {
        let mut pages = call(
            Party::Sandbox,
            self.guest().list_folder(v1::ListFolderRequest { path: path.to_owned() }),
        )
        .await?;
        let mut entries = Vec::new();
        loop {
            let page = next(&mut pages).await?;
            for entry in page.entries {
                entries.push(Entry::parse_listed(entry)?);
            }
            if page.last {
                entries.sort_by(|one, other| one.name.cmp(&other.name));
                return Ok(entries);
            }
        }
    }

    /// Makes a folder and its parents. One that exists is no error.
    pub async fn make_folder(&self, path: &str) -> Result<(), Error> {
        queued(self.guest().make_folder(v1::MakeFolderRequest { path: path.to_owned() }))
            .await
            .map(drop)
    }

    /// Renames within one file system.
    pub async fn move_file(&self, from: &str, to: &str) -> Result<(), Error> {
        queued(
            self.guest()
                .move_file(v1::MoveFileRequest { from: from.to_owned(), to: to.to_owned() }),
        )
        .await
        .map(drop)
    }

    /// Removes a file, a link or a folder, which must be empty unless `recursive`.
    pub async fn remove(&self, path: &str, recursive: bool) -> Result<(), Error> {
        queued(self.guest().remove_file(v1::RemoveFileRequest { path: path.to_owned(), recursive }))
            .await
            .map(drop)
    }

    /// Watches a folder. Every change after this returns is reported.
    pub async fn watch(&self, path: &str, recursive: bool) -> Result<Watch, Error> {
        let mut events = call(
            Party::Sandbox,
            self.guest().watch_folder(v1::WatchFolderRequest { path: path.to_owned(), recursive }),
        )
        .await?;
        next(&mut events).await.map(|_| Watch(events))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listed_name_cannot_leave_its_folder() {
        let is_taken = |name: &str| {
            Entry::parse_listed(v1::FileEntry { name: name.to_owned(), ..Default::default() })
                .is_ok()
        };
        assert_eq!(["", ".", "..", "../a", "/a", "a/", "a/b"].map(is_taken), [false; 7]);
        assert_eq!(["a", "..a", " "].map(is_taken), [true; 3]);
    }
}
