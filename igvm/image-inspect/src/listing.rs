//! The files of an initrd or a root file system, and how two such lists differ.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};

use sealroom_util::{Printable, Sha256Digest};
use serde::{Serialize, Serializer};

/// Linux's `PATH_MAX`.
pub(crate) const MAX_PATH_BYTES: usize = 4096;
const MAX_ENTRIES: usize = 1_000_000;
/// For all paths and link targets together.
const MAX_TEXT_BYTES: usize = 256 << 20;

/// An initrd or a root matches its measured hash, but its files cannot be listed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", Printable(.0))]
pub struct Unlisted(String);

impl Unlisted {
    pub(crate) fn new(reason: impl ToString) -> Self {
        Self(reason.to_string())
    }
}

/// Entries by absolute path. A backslash, or a byte that is not UTF-8, is written as `\xNN`.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Listing {
    entries: BTreeMap<String, Entry>,
    text_bytes: usize,
}

/// All that a guest can observe about one path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Entry {
    /// What it is.
    #[serde(flatten)]
    pub content: Content,
    /// The permission bits, setuid included.
    #[serde(serialize_with = "as_octal")]
    pub mode: u32,
    /// The owner.
    pub uid: u32,
    /// The group.
    pub gid: u32,
    /// Seconds since 1970.
    pub modified: i64,
    /// A hash over the extended attributes, if it has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attributes: Option<Sha256Digest>,
    /// The first path of the same file, if this is a later hard link.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hard_link_to: Option<String>,
}

/// The type of an entry, with what that type holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Content {
    Folder,
    File { size: u64, sha256: Sha256Digest },
    Link { target: String },
    CharacterDevice { major: u32, minor: u32 },
    BlockDevice { major: u32, minor: u32 },
    Pipe,
    Socket,
}

/// A path that is not the same in two listings.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct FileChange {
    /// The path.
    pub path: String,
    /// `added`, `removed` or `changed`, from the first to the second.
    pub change: &'static str,
    /// Its entry in the first.
    pub first: Option<Entry>,
    /// Its entry in the second.
    pub second: Option<Entry>,
}

impl Listing {
    /// In order of path.
    pub fn entries(&self) -> &BTreeMap<String, Entry> {
        &self.entries
    }

    pub(crate) fn add(&mut self, path: &[u8], entry: Entry) -> Result<(), Unlisted> {
        if path.len() > MAX_PATH_BYTES {
            return Err(Unlisted(format!("a path is longer than {MAX_PATH_BYTES} bytes")));
        }
        let path = text(path);
        self.text_bytes += path.len();
        if let Content::Link { target } = &entry.content {
            self.text_bytes += target.len();
        }
        self.text_bytes += entry.hard_link_to.as_ref().map_or(0, String::len);
        if self.entries.len() == MAX_ENTRIES || self.text_bytes > MAX_TEXT_BYTES {
            return Err(Unlisted(format!(
                "more than {MAX_ENTRIES} entries, or {MAX_TEXT_BYTES} bytes of paths"
            )));
        }
        if self.entries.contains_key(&path) {
            return Err(Unlisted(format!("{path} appears twice")));
        }
        self.entries.insert(path, entry);
        Ok(())
    }

    pub(crate) fn changes_to(&self, other: &Self) -> Vec<FileChange> {
        let paths: BTreeSet<_> = self.entries.keys().chain(other.entries.keys()).collect();
        let change = |path: &String| {
            let first = self.entries.get(path);
            let second = other.entries.get(path);
            let change = match (first, second) {
                _ if first == second => return None,
                (None, _) => "added",
                (_, None) => "removed",
                _ => "changed",
            };
            let first = first.cloned();
            let second = second.cloned();
            Some(FileChange { path: path.clone(), change, first, second })
        };
        paths.into_iter().filter_map(change).collect()
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04o} {}:{} time {} ", self.mode, self.uid, self.gid, self.modified)?;
        if let Some(attributes) = self.attributes {
            write!(f, "attributes {attributes} ")?;
        }
        if let Some(first) = &self.hard_link_to {
            write!(f, "hard link to {}, ", Printable(first))?;
        }
        match &self.content {
            Content::Folder => f.write_str("folder"),
            Content::File { size, sha256 } => write!(f, "{size} bytes, SHA-256 {sha256}"),
            Content::Link { target } => write!(f, "link to {}", Printable(target)),
            Content::CharacterDevice { major, minor } => {
                write!(f, "character device {major}:{minor}")
            }
            Content::BlockDevice { major, minor } => write!(f, "block device {major}:{minor}"),
            Content::Pipe => f.write_str("pipe"),
            Content::Socket => f.write_str("socket"),
        }
    }
}

/// Different bytes give different text, so that no name can pose as another.
pub(crate) fn text(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(&chunk.valid().replace('\\', r"\x5c"));
        for byte in chunk.invalid() {
            // Writing to a string cannot fail.
            let _ = write!(text, r"\x{byte:02x}");
        }
    }
    text
}

fn as_octal<S: Serializer>(mode: &u32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{mode:04o}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(content: Content) -> Entry {
        Entry {
            content,
            mode: 0,
            uid: 0,
            gid: 0,
            modified: 0,
            attributes: None,
            hard_link_to: None,
        }
    }

    #[test]
    fn no_name_poses_as_another() {
        assert_eq!([b"\xff", &br"\xff"[..], "é".as_bytes()].map(text), [r"\xff", r"\x5cxff", "é"]);
    }

    #[test]
    fn paths_are_bounded_singly_and_together() {
        let mut listing = Listing::default();
        assert!(listing.add(&[b'a'; MAX_PATH_BYTES + 1], entry(Content::Pipe)).is_err());
        listing.text_bytes = MAX_TEXT_BYTES - 4;
        assert!(listing.add(b"/a", entry(Content::Pipe)).is_ok());
        assert!(listing.add(b"/b", entry(Content::Link { target: "c".into() })).is_err());
    }

    #[test]
    fn the_number_of_entries_is_bounded() {
        let entries = (0..MAX_ENTRIES).map(|n| (format!("{n:07}"), entry(Content::Pipe))).collect();
        assert!(Listing { entries, text_bytes: 0 }.add(b"/a", entry(Content::Pipe)).is_err());
    }
}
