//! A tree as a tar archive, which is how `mkfs.erofs` takes owners and capabilities from an ordinary user.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header};

use super::{Attributes, CAPABILITY_RECORD, Tree};

impl Tree {
    /// Writes everything in order of path, with no time or other trace of the build machine.
    pub(crate) fn write_archive(&self, out: impl Write) -> io::Result<()> {
        let mut archive = Builder::new(out);
        let mut first_names = BTreeMap::new();
        let entries = self.list("/")?.into_iter().map(|(path, _)| path);
        for path in [PathBuf::from("/")].into_iter().chain(entries) {
            let host_path = self.on_host(&path);
            let found = host_path.symlink_metadata()?;
            let record = self.records.borrow().get(&path);
            let attributes = record.map_or_else(|| Attributes::plain(&found), |it| it.1);
            let name = Path::new(".").join(path.strip_prefix("/").unwrap_or(&path));
            let first = record.map(|it| &*first_names.entry(it.0).or_insert_with(|| name.clone()));
            let (kind, target) = match first.filter(|&first| *first != name) {
                Some(first) => (EntryType::Link, Some(first.clone())),
                None if found.is_dir() => (EntryType::Directory, None),
                None if found.is_symlink() => {
                    (EntryType::Symlink, Some(fs::read_link(&host_path)?))
                }
                None => (EntryType::Regular, None),
            };

            // Pax records hold any name exactly, where the header's fields would cut or tidy it.
            let mut records = vec![("path", name.as_os_str().as_bytes())];
            records.extend(target.as_ref().map(|it| ("linkpath", it.as_os_str().as_bytes())));
            records.extend(attributes.capability.as_ref().map(|it| (CAPABILITY_RECORD, &it.0[..])));
            archive.append_pax_extensions(records)?;
            if kind.is_file() {
                archive.append(&header(kind, attributes, found.len()), File::open(host_path)?)?;
            } else {
                archive.append(&header(kind, attributes, 0), io::empty())?;
            }
        }
        archive.into_inner()?.flush()
    }
}

fn header(kind: EntryType, attributes: Attributes, bytes: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_uid(attributes.uid.into());
    header.set_gid(attributes.gid.into());
    header.set_mode(attributes.mode);
    header.set_size(bytes);
    header.set_cksum();
    header
}
