//! The files of a folder, as a receipt names them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use sealroom_util::Sha256Digest;
use sealroom_util::file::FileError;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const MAX_ENTRIES: usize = 10_000;
const MAX_PATH_BYTES: usize = 1 << 20;

/// The output that holds, as a tar archive, whatever a receipt could not name by itself.
pub const ARCHIVE_NAME: &str = "sealroom-outputs.tar";

/// By path, with `/` between its parts.
pub type Files = BTreeMap<String, FileDigest>;

/// The SHA-256 of each file's path, a zero byte and the 32 bytes of its SHA-256, in order of path.
pub fn digest_of(files: &Files) -> Sha256Digest {
    let parts =
        files.iter().flat_map(|(path, file)| [path.as_bytes(), b"\0", file.sha256.as_bytes()]);
    Sha256Digest::from_bytes(parts.fold(Sha256::new(), Sha256::chain_update).finalize().into())
}

/// One file's content.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileDigest {
    /// In bytes.
    pub size: u64,
    /// As `sha256sum` prints it.
    pub sha256: Sha256Digest,
}

/// Makes the [`FileDigest`] of all that is written to it.
#[derive(Default)]
pub struct FileHasher(Sha256, u64);

impl FileHasher {
    /// The digest.
    pub fn finish(self) -> FileDigest {
        FileDigest { size: self.1, sha256: Sha256Digest::from_bytes(self.0.finalize().into()) }
    }
}

impl FileDigest {
    /// Reads a whole file.
    pub fn of(path: &Path) -> Result<Self, FileError> {
        let mut hasher = FileHasher::default();
        File::open(path)
            .and_then(|mut file| io::copy(&mut file, &mut hasher))
            .map_err(|error| FileError::new(path, error))?;
        Ok(hasher.finish())
    }
}

impl Write for FileHasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        self.1 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// All that is below a folder. No link is followed.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Listing {
    /// The regular files, with their sizes.
    pub files: BTreeMap<String, u64>,
    /// Each comes after its parent.
    pub folders: Vec<String>,
    /// Entries that a receipt cannot list: links, special files, and names that are not UTF-8.
    pub others: Vec<String>,
}

/// A file that is not as a receipt says.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// Relative to the folder.
    pub path: String,
    /// What the receipt says.
    pub expected: String,
    /// What is there.
    pub actual: String,
}

impl Listing {
    /// Lists at most 10,000 entries, whose paths take at most 1 MiB.
    pub fn of(root: &Path) -> Result<Self, FileError> {
        Self::within(root, MAX_ENTRIES)
    }

    fn within(root: &Path, most: usize) -> Result<Self, FileError> {
        let mut listing = Self::default();
        let mut pending = vec![String::new()];
        let mut path_bytes = 0;
        while let Some(prefix) = pending.pop() {
            let folder = root.join(&prefix);
            let mut list = || {
                for entry in fs::read_dir(&folder)? {
                    let entry = entry?;
                    let name = entry.file_name();
                    let metadata = entry.metadata()?;
                    let path = format!("{prefix}{}", name.to_string_lossy());
                    path_bytes += path.len();
                    if listing.files.len() + listing.folders.len() + listing.others.len() == most
                        || path_bytes > MAX_PATH_BYTES
                    {
                        return Err(io::Error::other(format!(
                            "a job has at most {MAX_ENTRIES} files and folders each way, with {MAX_PATH_BYTES} bytes of paths; pack them in an archive"
                        )));
                    }
                    match name.to_str() {
                        Some(_) if metadata.is_file() => {
                            listing.files.insert(path, metadata.len());
                        }
                        Some(_) if metadata.is_dir() => {
                            pending.push(format!("{path}/"));
                            listing.folders.push(path);
                        }
                        _ => listing.others.push(path),
                    }
                }
                Ok(())
            };
            list().map_err(|error: io::Error| FileError::new(&folder, error))?;
        }
        Ok(listing)
    }

    /// The size of all its files.
    pub fn bytes(&self) -> u64 {
        self.files.values().fold(0, |sum, size| sum.saturating_add(*size))
    }

    /// Compares the folder `root` with `expected`. `beside` names a file that may be there too.
    pub fn differences(
        root: &Path,
        expected: &Files,
        beside: Option<&str>,
    ) -> Result<Vec<Difference>, FileError> {
        let Self { files, others, .. } = Self::within(root, MAX_ENTRIES + 1)?;
        let mut differences = Vec::new();
        let mut differs = |path: &str, expected: &str, actual: &str| {
            differences.push(Difference {
                path: path.to_owned(),
                expected: expected.to_owned(),
                actual: actual.to_owned(),
            });
        };
        let describe =
            |digest: &FileDigest| format!("SHA-256 {} ({} bytes)", digest.sha256, digest.size);
        for (path, digest) in expected {
            // Only a path that was listed is opened, so a receipt cannot lead outside.
            let Some(size) = files.get(path) else {
                differs(path, &describe(digest), "no such file");
                continue;
            };
            // The file may be sparse and huge, so it is not hashed.
            if *size > digest.size {
                differs(path, &describe(digest), &format!("{size} bytes"));
                continue;
            }
            let actual = FileDigest::of(&root.join(path))?;
            if actual != *digest {
                differs(path, &describe(digest), &describe(&actual));
            }
        }
        let is_added =
            |path: &&String| !expected.contains_key(*path) && Some(path.as_str()) != beside;
        for path in files.keys().filter(is_added).chain(&others) {
            differs(path, "absent", "a file that the receipt does not name");
        }
        Ok(differences)
    }
}
