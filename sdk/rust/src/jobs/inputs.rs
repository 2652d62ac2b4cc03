//! A job's input files, and their upload.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::OnceLock;

use sealroom_proto::v1::folder_entry::Kind;
use sealroom_proto::v1::folder_part::Part;
use sealroom_proto::v1::{FileContent, FolderEntry};
use sealroom_proto::{FILE_CHUNK_BYTES, FolderBatches};
use sealroom_receipt::{FileDigest, FileHasher, Files, Listing, VerifiedReceipt, digest_of};
use sealroom_util::Sha256Digest;
use tokio::sync::watch;

use crate::copies::with_path;
use crate::files::SendParts;
use crate::{Error, ErrorKind, Sandbox};

type Batches<'a> = FolderBatches<SendParts<'a>>;

/// A folder whose files a job can take.
#[derive(Debug)]
pub struct JobInputs {
    folder: PathBuf,
    listing: Listing,
    /// The digest of the files, set once a job has started with them.
    pub(super) digest: OnceLock<Sha256Digest>,
}

impl JobInputs {
    /// Refuses links and special files, and more than 10,000 entries.
    pub fn of(folder: &Path) -> Result<Self, Error> {
        let listing = Listing::of(folder).map_err(Error::input)?;
        if let Some(other) = listing.others.first() {
            return Err(Error::input(format!(
                "{}: an input is a regular file with a name in UTF-8, and no link",
                folder.join(other).display()
            )));
        }
        Ok(Self { folder: folder.to_owned(), listing, digest: OnceLock::new() })
    }

    /// The size of all its files.
    pub fn bytes(&self) -> u64 {
        self.listing.bytes()
    }

    /// Fails unless `receipt` names exactly the files that [`crate::Jobs::start`] has read.
    pub fn require_named_by(&self, receipt: &VerifiedReceipt) -> Result<(), Error> {
        (self.digest.get() == Some(&digest_of(&receipt.statement().inputs)))
            .then_some(())
            .ok_or_else(|| self.conflict())
    }

    pub(super) async fn read_digest(&self) -> Result<Sha256Digest, Error> {
        let folder = self.folder.clone();
        let paths = Vec::from_iter(self.listing.files.keys().cloned());
        let read = move || {
            paths
                .into_iter()
                .map(|path| FileDigest::of(&folder.join(&path)).map(|it| (path, it)))
                .collect()
        };
        let files: Result<Files, _> =
            tokio::task::spawn_blocking(read).await.map_err(Error::input)?;
        Ok(digest_of(&files.map_err(Error::input)?))
    }

    /// Sends the files in one call, and returns the digest of what was sent. `progress` gets the
    /// bytes so far.
    pub(super) async fn upload(
        &self,
        sandbox: &Sandbox,
        mut progress: impl FnMut(u64),
    ) -> Result<Sha256Digest, Error> {
        let folder = self.folder.clone();
        let paths = Vec::from_iter(self.listing.files.keys().cloned());
        let (counter, mut so_far) = watch::channel(0);
        let read = move |send: SendParts<'_>| {
            send_files(&folder, paths, send, |bytes| counter.send_modify(|sum| *sum += bytes))
        };
        let mut written = pin!(sandbox.write_parts("/workspace/in", read, |_| {}));
        loop {
            tokio::select! {
                biased;
                Ok(()) = so_far.changed() => {
                    let sent = *so_far.borrow_and_update();
                    progress(sent);
                }
                files = &mut written => return Ok(digest_of(&files?)),
            }
        }
    }

    pub(super) fn conflict(&self) -> Error {
        let cause =
            format!("this request ID has a job with other inputs than {}", self.folder.display());
        Error::new(ErrorKind::Conflict, cause)
    }
}

fn entry(kind: Kind, name: &str, size: u64) -> Part {
    Part::Entry(FolderEntry { kind: kind.into(), name: name.into(), size, ..Default::default() })
}

/// `paths` are sorted, so those of one folder are adjacent. Each file is read once, so that what is
/// hashed is what is sent.
fn send_files(
    root: &Path,
    paths: Vec<String>,
    send: SendParts<'_>,
    mut on_read: impl FnMut(u64),
) -> Result<Files, Error> {
    let mut batches = FolderBatches::new(send);
    let mut files = Files::new();
    let mut open = Vec::new();
    let mut buffer = vec![0; FILE_CHUNK_BYTES];
    for path in &paths {
        let mut folders = Vec::from_iter(path.split('/'));
        let name = folders.pop().unwrap_or_default();
        let local = root.join(path);
        let digest = change_folder(&mut batches, &open, &folders)
            .and_then(|()| send_file(&mut batches, &local, name, &mut buffer, &mut on_read))
            .map_err(with_path(&local))?;
        files.insert(path.clone(), digest);
        open = folders;
    }
    change_folder(&mut batches, &open, &[])
        .and_then(|()| batches.push(entry(Kind::End, "", 0)))
        .and_then(|()| batches.flush())
        .map_err(with_path(root))?;
    Ok(files)
}

fn change_folder(batches: &mut Batches<'_>, from: &[&str], to: &[&str]) -> io::Result<()> {
    let shared = from.iter().zip(to).take_while(|(old, new)| old == new).count();
    from[shared..].iter().try_for_each(|_| batches.push(entry(Kind::End, "", 0)))?;
    to[shared..].iter().try_for_each(|name| batches.push(entry(Kind::Folder, name, 0)))
}

fn send_file(
    batches: &mut Batches<'_>,
    local: &Path,
    name: &str,
    buffer: &mut [u8],
    on_read: &mut impl FnMut(u64),
) -> io::Result<FileDigest> {
    let mut file = File::open(local)?;
    let size = file.metadata()?.len();
    batches.push(entry(Kind::File, name, size))?;
    let mut hasher = FileHasher::default();
    let mut offset = 0;
    while let count @ 1.. = file.read(buffer)? {
        let data = bytes::Bytes::copy_from_slice(&buffer[..count]);
        hasher.write_all(&data)?;
        batches.push(Part::Content(FileContent { offset, data }))?;
        offset += count as u64;
        on_read(count as u64);
    }
    // The guest would cut or pad the file to `size`.
    if offset != size {
        return Err(io::Error::other("its size changed while it was read"));
    }
    Ok(hasher.finish())
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use std::fs;

    use sealroom_sealed::tree::{self, Fidelity};

    use super::*;

    #[test]
    fn what_arrives_is_what_was_hashed() {
        // `-` and `.` sort before `/`, and `0` after it.
        let paths = ["a-b/x", "a.txt", "a/b/c/d", "a/b0", "a/c/b/é", "a/z", "a0", "b/b/b", "z"];
        for paths in [&paths[..], &paths[..3], &[]] {
            let [from, to] = [(); 2].map(|()| tempfile::tempdir().unwrap());
            for (index, path) in paths.iter().enumerate() {
                let local = from.path().join(path);
                fs::create_dir_all(local.parent().unwrap()).unwrap();
                fs::write(local, path.repeat(index * 10_000)).unwrap();
            }
            let listing = Listing::of(from.path()).unwrap();
            let (mut messages, mut read) = (Vec::new(), 0);
            let mut send = |parts| {
                messages.push(parts);
                Ok(())
            };
            let listed = listing.files.keys().cloned().collect();
            let files = send_files(from.path(), listed, &mut send, |count| read += count).unwrap();
            assert_eq!((files.len(), read), (paths.len(), listing.bytes()));
            assert!(messages.len() as u64 <= 1 + read / FILE_CHUNK_BYTES as u64);

            let mut messages = messages.into_iter();
            tree::receive(to.path(), Fidelity::Plain, || Ok(messages.next())).unwrap();
            for folder in [from, to] {
                assert_eq!(Listing::differences(folder.path(), &files, None).unwrap(), []);
            }
        }
    }

    #[test]
    fn a_file_that_changes_its_size_is_refused() {
        for size in [1, 3 * FILE_CHUNK_BYTES as u64] {
            let folder = tempfile::tempdir().unwrap();
            let file = File::create(folder.path().join("a")).unwrap();
            file.set_len(2 * FILE_CHUNK_BYTES as u64).unwrap();
            let resize = |_| file.set_len(size).unwrap();
            let sent = send_files(folder.path(), vec!["a".into()], &mut |_| Ok(()), resize);
            assert!(sent.unwrap_err().to_string().contains("a: its size changed"));
        }
    }
}
