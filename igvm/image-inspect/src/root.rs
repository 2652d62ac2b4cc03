//! Lists an EROFS file system, with a limit on the bytes that it expands to.

use std::collections::HashMap;

use erofs_rs::EroFS;
use erofs_rs::backend::SliceImage;
use erofs_rs::sync::file::Read;
use erofs_rs::types::Inode;
use sealroom_util::Sha256Digest;
use sha2::{Digest, Sha256};

use crate::listing::{MAX_PATH_BYTES, text};
use crate::{Content, Entry, Listing, Unlisted};

/// LZ4 cannot expand further. Only holes and shared blocks could.
const MAX_EXPANSION: u64 = 256;
const MAX_EXPANDED_BYTES: u64 = 64 << 30;

impl From<erofs_rs::Error> for Unlisted {
    fn from(error: erofs_rs::Error) -> Self {
        Self::new(format_args!("not a readable EROFS file system: {error}"))
    }
}

pub(crate) fn list(data: &[u8]) -> Result<Listing, Unlisted> {
    list_within(data, (data.len() as u64 * MAX_EXPANSION).min(MAX_EXPANDED_BYTES))
}

fn list_within(data: &[u8], limit: u64) -> Result<Listing, Unlisted> {
    let files = EroFS::new(SliceImage::new(data))?;
    let mut reader = Reader { files: &files, seen: HashMap::new(), spent: 0, limit };
    let mut listing = Listing::default();
    listing
        .add(b"/", reader.entry(b"/", files.get_inode(files.super_block().root_inode_id())?)?)?;
    let mut previous = Vec::new();
    for found in files.walk_dir("/")? {
        let found = found?;
        let path = found.dir_entry.path().into_vec();
        // Linux finds a name by bisection, so it could miss one that is out of order.
        if !previous.split(is_slash).lt(path.split(is_slash)) {
            return Err(Unlisted::new(format_args!("{} is out of order", text(&path))));
        }
        listing.add(&path, reader.entry(&path, found.inode)?)?;
        previous = path;
    }
    Ok(listing)
}

fn is_slash(byte: &u8) -> bool {
    *byte == b'/'
}

struct Reader<'a> {
    files: &'a EroFS<SliceImage<'a>>,
    /// What a later hard link to each inode is listed as, so that it costs nothing more.
    seen: HashMap<u64, Entry>,
    spent: u64,
    limit: u64,
}

impl Reader<'_> {
    fn entry(&mut self, path: &[u8], inode: Inode) -> Result<Entry, Unlisted> {
        match self.seen.get(&inode.id()) {
            // A few such folders would unfold into any number of paths.
            Some(_) if inode.is_dir() => return Err(Unlisted::new("a folder has two names")),
            Some(entry) => return Ok(entry.clone()),
            None => {}
        }
        self.spend(inode.data_size())?;
        let entry = Entry {
            content: self.content(inode)?,
            mode: inode.permissions().into(),
            uid: inode.uid(),
            gid: inode.gid(),
            modified: inode.modified_unix().0,
            attributes: self.attributes(inode)?,
            hard_link_to: None,
        };
        self.seen.insert(inode.id(), Entry { hard_link_to: Some(text(path)), ..entry.clone() });
        Ok(entry)
    }

    fn spend(&mut self, bytes: u64) -> Result<(), Unlisted> {
        self.spent = self.spent.saturating_add(bytes);
        if self.spent > self.limit {
            return Err(Unlisted::new(format_args!(
                "the file system expands past {} bytes",
                self.limit
            )));
        }
        Ok(())
    }

    fn content(&self, inode: Inode) -> Result<Content, Unlisted> {
        let kind = inode.file_type();
        let size = inode.data_size();
        let (major, minor) = inode.device().unwrap_or_default();
        Ok(match kind {
            _ if kind.is_dir() => Content::Folder,
            _ if kind.is_file() => Content::File { size, sha256: self.hash(inode)? },
            _ if kind.is_symlink() && size > MAX_PATH_BYTES as u64 => {
                return Err(Unlisted::new(format_args!("a link has {size} bytes")));
            }
            _ if kind.is_symlink() => {
                Content::Link { target: text(self.files.read_link_inode(inode)?.as_bytes()) }
            }
            _ if kind.is_char_device() => Content::CharacterDevice { major, minor },
            _ if kind.is_block_device() => Content::BlockDevice { major, minor },
            _ if kind.is_fifo() => Content::Pipe,
            _ if kind.is_socket() => Content::Socket,
            _ => return Err(Unlisted::new("an entry is of an unknown type")),
        })
    }

    fn hash(&self, inode: Inode) -> Result<Sha256Digest, Unlisted> {
        let mut file = self.files.open_inode_file(inode)?;
        let mut hasher = Sha256::new();
        let mut buffer = [0; 16 << 10];
        loop {
            match file.read(&mut buffer)? {
                0 => return Ok(Sha256Digest::from_bytes(hasher.finalize().into())),
                count => hasher.update(&buffer[..count]),
            }
        }
    }

    /// Hashes the extended attributes, which can hold capabilities and access lists.
    fn attributes(&mut self, inode: Inode) -> Result<Option<Sha256Digest>, Unlisted> {
        let mut all = Vec::new();
        for field in self.files.xattrs_inode(inode)?.into_iter().flat_map(<[_; 2]>::from) {
            all.extend((field.len() as u64).to_le_bytes());
            all.extend(field);
        }
        self.spend(all.len() as u64)?;
        Ok((!all.is_empty()).then(|| Sha256Digest::of(&all)))
    }
}

#[cfg(test)]
mod tests;
