//! Atomic file writes.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::file::FileError;

const MAX_LINKS: usize = 40;
const MOVED_AT_ONCE: u64 = 1 << 20;

/// A temporary file that replaces its target on commit. If it is dropped before that, nothing is
/// left behind.
///
/// A link is followed, and a device or a pipe is written to. None of them is ever replaced.
#[derive(Debug)]
pub struct Staged {
    file: NamedTempFile,
    path: PathBuf,
    is_stream: bool,
}

impl Staged {
    /// Stages a file that only its owner can read.
    pub fn private(path: &Path) -> Result<Self, FileError> {
        Self::replacing(path, 0o600)
    }

    /// Stages a file with `mode`, less the umask.
    pub fn replacing(
        path: &Path,
        #[cfg_attr(not(unix), expect(unused))] mode: u32,
    ) -> Result<Self, FileError> {
        let stage = || {
            let (target, is_stream) = destination(path)?;
            let mut builder = tempfile::Builder::new();
            builder.prefix(".sealroom-");
            #[cfg(unix)]
            builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(if is_stream {
                0o600
            } else {
                mode
            }));
            let file = if is_stream {
                builder.tempfile()
            } else {
                builder.tempfile_in(folder_of(&target))
            };
            // Only the error's kind is kept, since its message would name the temporary file.
            io::Result::Ok(Self {
                file: file.map_err(|error| error.kind())?,
                path: target,
                is_stream,
            })
        };
        stage().map_err(|error| FileError::new(path, error))
    }

    /// Whether `path` is a device or a pipe, or names a descriptor as `/dev/stdout` does.
    pub fn is_stream(path: &Path) -> bool {
        destination(path).is_ok_and(|(_, is_stream)| is_stream)
    }

    /// Where to write.
    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    /// Replaces the file of that name in one durable step.
    pub fn commit(self) -> Result<(), FileError> {
        let Self { file, path, is_stream } = self;
        let commit = || -> io::Result<()> {
            if is_stream {
                return io::copy(
                    &mut file.reopen()?,
                    &mut File::options().append(true).open(&path)?,
                )
                .map(drop);
            }
            file.as_file().sync_all()?;
            file.persist(&path)?;
            // The new name is durable only once its folder is. Windows cannot open one to ask.
            if cfg!(unix) {
                File::open(folder_of(&path))?.sync_all()?;
            }
            Ok(())
        };
        commit().map_err(|error| FileError::new(&path, error))
    }

    /// Saves as an editor does: an existing file keeps its mode, its hard links and its open
    /// readers. With `executable`, a new file is executable by whoever may read it.
    pub fn save(self, #[cfg_attr(not(unix), expect(unused))] executable: bool) -> io::Result<()> {
        if self.is_stream {
            return self.commit().map_err(io::Error::other);
        }
        let existing = match self.path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            metadata => Some(metadata?),
        };
        #[cfg(unix)]
        let executable = executable && existing.is_none();
        let permissions = existing.map_or_else(|| self.file().metadata(), Ok)?.permissions();
        #[cfg(unix)]
        let permissions = {
            use std::os::unix::fs::PermissionsExt;
            let mode = permissions.mode();
            fs::Permissions::from_mode(if executable && mode & 0o100 == 0 {
                mode | (mode & 0o444) >> 2
            } else {
                mode
            })
        };
        match File::options().write(true).open(&self.path) {
            Ok(target) => move_content(self.file(), &target),
            // It is new, read-only, or a running program.
            Err(_) => {
                self.file().set_permissions(permissions)?;
                Ok(self.file.persist(&self.path).map(drop)?)
            }
        }
    }

    pub(crate) fn fill(self, bytes: &[u8]) -> Result<(), FileError> {
        self.file().write_all(bytes).map_err(|error| FileError::new(&self.path, error))?;
        self.commit()
    }
}

/// Where the links at `path` lead, and whether that is a stream.
fn destination(path: &Path) -> io::Result<(PathBuf, bool)> {
    // The kernel follows first, since it refuses links that others have planted in shared folders.
    match path.metadata() {
        Ok(found) if found.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
        #[cfg(unix)]
        Ok(found) if std::os::unix::fs::FileTypeExt::is_block_device(&found.file_type()) => {
            return Err(io::Error::other("it is a disk"));
        }
        Ok(found) if !found.is_file() => return Ok((path.to_owned(), true)),
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let mut target = path.to_owned();
    for _ in 0..MAX_LINKS {
        if !target.is_symlink() {
            break;
        }
        if target.starts_with("/proc") || target.starts_with("/dev/fd") {
            return Ok((path.to_owned(), true));
        }
        target = folder_of(&target).join(fs::read_link(&target)?);
    }
    Ok((target, false))
}

/// Moves pieces starting from the end, so that `from` frees each piece's disk space before `to`
/// needs it.
fn move_content(mut from: &File, mut to: &File) -> io::Result<()> {
    let size = from.metadata()?.len();
    let mut piece = Vec::new();
    to.set_len(size)?;
    for index in (0..size.div_ceil(MOVED_AT_ONCE)).rev() {
        let start = index * MOVED_AT_ONCE;
        piece.clear();
        from.seek(SeekFrom::Start(start))?;
        from.read_to_end(&mut piece)?;
        from.set_len(start)?;
        to.seek(SeekFrom::Start(start))?;
        to.write_all(&piece)?;
    }
    Ok(())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
