//! The file with which a client finds and opens one job's results. Nobody else has its key.

use std::io;
use std::path::{Path, PathBuf};

use sealroom_identity::{SandboxId, StorageToken};
use sealroom_proto::SecretValue;
use sealroom_sealed::Key;
use sealroom_util::file::{self, Cause};

use crate::{Error, ErrorKind};

/// The shelf's token and the key follow.
const MAGIC: &[u8; 15] = b"sealroom-job/1\n";

pub(super) struct Ticket {
    pub(super) shelf: StorageToken,
    pub(super) key: SecretValue,
}

fn path(folder: &Path, id: SandboxId) -> PathBuf {
    folder.join(format!("{id}.key"))
}

impl Ticket {
    pub(super) fn load(folder: &Path, id: SandboxId) -> Result<Self, Error> {
        let bytes =
            SecretValue::new(file::read(&path(folder, id), 1024).map_err(
                |error| match &error.cause {
                    Cause::Io(cause) if cause.kind() == io::ErrorKind::NotFound => Error::new(
                        ErrorKind::NotFound,
                        format!(
                            "there is no job {id} here: its key would be {}",
                            error.path.display()
                        ),
                    ),
                    _ => Error::input(error),
                },
            )?);
        match bytes.expose().strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk) {
            Some((shelf, key)) if key.len() == Key::BYTES => Ok(Self {
                shelf: StorageToken::from_bytes(*shelf),
                key: SecretValue::new(key.to_vec()),
            }),
            _ => Err(Error::input(format!(
                "{}: expected a job's key of format 1",
                path(folder, id).display()
            ))),
        }
    }

    /// It is on disk before any guest knows it, and is never replaced.
    pub(super) fn load_or_make(folder: &Path, id: SandboxId) -> Result<Self, Error> {
        match Self::load(folder, id) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            found => return found,
        }
        let mut bytes = [&MAGIC[..], &[0; StorageToken::LEN + Key::BYTES]].concat();
        aws_lc_rs::rand::fill(&mut bytes[MAGIC.len()..]).map_err(Error::input)?;
        std::fs::create_dir_all(folder).map_err(|error| {
            Error::input(format!(
                "{}: {error}; name another as `jobs` in client.toml",
                folder.display()
            ))
        })?;
        file::write_private(&path(folder, id), SecretValue::new(bytes).expose())
            .map_err(Error::input)?;
        Self::load(folder, id)
    }

    pub(super) fn destroy(folder: &Path, id: SandboxId) -> Result<(), Error> {
        std::fs::remove_file(path(folder, id))
            .map_err(|error| Error::input(format!("{}: {error}", path(folder, id).display())))
    }
}
