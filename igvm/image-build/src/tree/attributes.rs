//! Owners, modes, file capabilities and hard links. They are recorded beside a tree's folder and not in it,
//! which would take root and would put setuid programs on the build machine.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io::{self, BufReader, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sealroom_guest_contract::MAX_WORKLOAD_ID;
use serde::{Deserialize, Serialize};

use super::is_executable;
use crate::error::invalid;

/// The pax record that holds a file's capabilities.
pub(crate) const CAPABILITY_RECORD: &str = "SCHILY.xattr.security.capability";

/// What the guest sees of a file, folder or link, besides its content.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Attributes {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    /// Including the setuid, setgid and sticky bits.
    pub(crate) mode: u32,
    pub(crate) capability: Option<Capability>,
}

/// The value of `security.capability`, as revision 2 of Linux's `vfs_cap_data`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Capability(pub(crate) [u8; 20]);

impl Attributes {
    pub(crate) fn new(uid: u64, gid: u64, mode: u32) -> io::Result<Self> {
        let checked = |id: u64, kind| {
            u32::try_from(id).ok().filter(|&id| id <= MAX_WORKLOAD_ID).ok_or_else(|| {
                invalid(format!("expected a {kind} ID of at most {MAX_WORKLOAD_ID}, found {id}"))
            })
        };
        let (uid, gid) = (checked(uid, "user")?, checked(gid, "group")?);
        Ok(Self { uid, gid, mode: mode & 0o7777, capability: None })
    }

    /// Those of an entry that has no record. The umask leaves no trace in them.
    pub(super) fn plain(found: &Metadata) -> Self {
        let mode = match found.permissions().mode() {
            _ if found.is_symlink() => 0o777,
            mode if found.is_dir() || is_executable(mode) => 0o755,
            _ => 0o644,
        };
        Self { uid: 0, gid: 0, mode, capability: None }
    }
}

impl Capability {
    /// Revision 3 adds the ID that root had on the machine that made the file, which means nothing here.
    pub(crate) fn parse(value: &[u8]) -> io::Result<Self> {
        const REVISION: usize = 3;
        match value.split_first_chunk::<20>() {
            Some((head, rest)) if matches!((head[REVISION], rest.len()), (2, 0) | (3, 4)) => {
                let mut bytes = *head;
                bytes[REVISION] = 2;
                Ok(Self(bytes))
            }
            _ => Err(invalid(format!(
                "expected file capabilities of revision 2 or 3, found {} other bytes",
                value.len()
            ))),
        }
    }
}

/// The entries that are not [`Attributes::plain`], or have hard links. Paths hold no link but at their end.
#[derive(Default)]
pub(super) struct Records {
    /// An index into `inodes`. Hard links share one.
    paths: BTreeMap<PathBuf, usize>,
    inodes: Vec<Attributes>,
}

impl Records {
    /// A number that only the hard links of `path` share, and its attributes.
    pub(super) fn get(&self, path: &Path) -> Option<(usize, Attributes)> {
        self.paths.get(path).map(|&inode| (inode, self.inodes[inode]))
    }

    pub(super) fn set(&mut self, path: &Path, attributes: Attributes) -> usize {
        let inode = *self.paths.entry(path.to_owned()).or_insert_with(|| {
            self.inodes.push(attributes);
            self.inodes.len() - 1
        });
        self.inodes[inode] = attributes;
        inode
    }

    pub(super) fn link(&mut self, path: PathBuf, inode: usize) {
        self.paths.insert(path, inode);
    }

    /// Forgets `path` and everything beneath it, which sorts right after it.
    pub(super) fn forget(&mut self, path: &Path) {
        let following = self.paths.range(path.to_owned()..).map(|(path, _)| path);
        let gone: Vec<_> = following.take_while(|it| it.starts_with(path)).cloned().collect();
        for path in gone {
            self.paths.remove(&path);
        }
    }

    pub(super) fn save(&self, file: &Path) -> io::Result<()> {
        // A name need not be UTF-8.
        let paths: Vec<_> = self.paths.iter().map(|(path, at)| (path.as_os_str(), at)).collect();
        let mut file = BufWriter::new(File::create(file)?);
        serde_json::to_writer(&mut file, &(paths, &self.inodes))?;
        file.flush()
    }

    pub(super) fn load(file: &Path) -> io::Result<Self> {
        let (paths, inodes): (Vec<(OsString, usize)>, Vec<_>) =
            serde_json::from_reader(BufReader::new(File::open(file)?))?;
        if paths.iter().any(|&(_, inode)| inode >= inodes.len()) {
            return Err(invalid("the record of owners and modes is damaged"));
        }
        Ok(Self { paths: paths.into_iter().map(|(path, at)| (path.into(), at)).collect(), inodes })
    }
}
