//! A job's ticket: the file with which a client finds and decrypts the job's results. Nobody else
//! has its key.

use std::io;
use std::path::{Path, PathBuf};

use sealroom_identity::{SandboxId, StorageToken};
use sealroom_proto::SecretValue;
use sealroom_sealed::Key;
use sealroom_util::file::{self, Cause};

use crate::{Error, ErrorKind};

/// The start of the file. The storage token and the key follow.
const MAGIC: &[u8; 15] = b"sealroom-job/1\n";

pub(super) struct Ticket {
    /// Names the results' place on a host, and gives the right to write or remove them.
    pub(super) storage_token: StorageToken,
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
            Some((storage_token, key)) if key.len() == Key::BYTES => Ok(Self {
                storage_token: StorageToken::from_bytes(*storage_token),
                key: SecretValue::new(key.to_vec()),
            }),
            _ => Err(Error::input(format!(
                "{}: expected a job's key of format 1",
                path(folder, id).display()
            ))),
        }
    }

    /// The ticket is on disk before any guest learns its key, and is never replaced.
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

#[cfg(test)]
mod tests {
    use super::*;

    fn id(digit: &str) -> SandboxId {
        digit.repeat(32).parse().unwrap()
    }

    #[test]
    fn each_job_gets_its_own_key_and_keeps_it() {
        let folder = tempfile::tempdir().unwrap();
        let jobs = folder.path().join("jobs");
        let [first, again, other] =
            ["1", "1", "2"].map(|digit| Ticket::load_or_make(&jobs, id(digit)).unwrap());
        assert_eq!(first.key.expose(), again.key.expose());
        assert_ne!(first.key.expose(), other.key.expose());
        assert_ne!(first.storage_token.prefix(), other.storage_token.prefix());
    }

    #[test]
    fn a_damaged_ticket_is_an_error_and_is_not_replaced() {
        let folder = tempfile::tempdir().unwrap();
        Ticket::load_or_make(folder.path(), id("1")).unwrap();
        let file = path(folder.path(), id("1"));
        let mut bytes = std::fs::read(&file).unwrap();
        bytes.pop();
        std::fs::write(&file, &bytes).unwrap();
        assert_eq!(
            Ticket::load_or_make(folder.path(), id("1")).err().unwrap().kind(),
            ErrorKind::Input
        );
        assert_eq!(std::fs::read(&file).unwrap(), bytes);
    }

    #[test]
    fn a_destroyed_ticket_is_not_found() {
        let folder = tempfile::tempdir().unwrap();
        Ticket::load_or_make(folder.path(), id("1")).unwrap();
        Ticket::destroy(folder.path(), id("1")).unwrap();
        assert_eq!(Ticket::load(folder.path(), id("1")).err().unwrap().kind(), ErrorKind::NotFound);
    }
}
