//! Opening what a job has stored.
//!
//! The results lie encrypted on a host. The job's `Ticket`, a local file, holds their location and
//! key.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Component, Path};

use sealroom_identity::{ObjectId, SandboxId};
use sealroom_receipt::{FILE_NAME, FileHasher, Files, Unappraised, VerifiedReceipt};
use sealroom_sealed::results::{FAILURE, LOG, OUTPUT, RECEIPT};
use sealroom_sealed::{Item, Key, Piece, Reader};
use sealroom_util::file;
use tokio::sync::watch;

use super::{JobState, JobStatus, Jobs, Ticket};
use crate::copies::with_path;
use crate::hosts::Failures;
use crate::storage::Storage;
use crate::{Error, ErrorKind, Party};

/// Each sync waits for the disk. For more outputs, one sync of the whole file system is quicker.
const MAX_SYNCED_SINGLY: usize = 32;

/// All of a job's results but the content of its outputs.
struct Results {
    reader: Reader<Storage>,
    outputs: Vec<(String, Vec<Piece>)>,
    receipt: Vec<u8>,
    failure: Vec<u8>,
    log_start: Option<u64>,
    log: Vec<u8>,
}

fn unreadable(error: io::Error) -> Error {
    error.downcast().unwrap_or_else(|error| {
        Error::new(
            ErrorKind::Failed(Party::Host),
            format!("cannot open the job's results: {error}"),
        )
    })
}

impl Results {
    fn open(storage: Storage, key: Key) -> io::Result<Self> {
        let mut results = Self {
            reader: Reader::open(storage, key, ObjectId::RESULTS, None)?,
            outputs: Vec::new(),
            receipt: Vec::new(),
            failure: Vec::new(),
            log_start: None,
            log: Vec::new(),
        };
        let mut name = String::new();
        while let Some(item) = results.reader.next_item()? {
            let (kept, piece) = match (item, name.as_str()) {
                (Item::Entry(entry), _) => {
                    name = String::from_utf8(entry.name).map_err(io::Error::other)?;
                    results.outputs.extend(
                        name.strip_prefix(OUTPUT).map(|path| (path.to_owned(), Vec::new())),
                    );
                    continue;
                }
                (Item::Content(at, piece), LOG) => {
                    results.log_start.get_or_insert(at);
                    (&mut results.log, piece)
                }
                (Item::Content(_, piece), RECEIPT) => (&mut results.receipt, piece),
                (Item::Content(_, piece), FAILURE) => (&mut results.failure, piece),
                (Item::Content(_, piece), _) => {
                    results.outputs.last_mut().ok_or(io::ErrorKind::InvalidData)?.1.push(piece);
                    continue;
                }
            };
            kept.extend(results.reader.read(piece)?);
            if kept.len() > sealroom_receipt::MAX_BYTES {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
        }
        Ok(results)
    }

    fn failure(&self) -> Option<String> {
        self.receipt.is_empty().then(|| String::from_utf8_lossy(&self.failure).into_owned())
    }

    /// `folder` is new and gets no link, so nothing lands outside it.
    fn write_outputs(
        &mut self,
        folder: &Path,
        written: &watch::Sender<u64>,
    ) -> Result<Files, Error> {
        let mut files = Files::new();
        // The host's copy may be deleted next, so the outputs must be durable. `syncfs` reports the
        // errors since its descriptor was opened.
        let whole = Some(File::open(folder).map_err(with_path(folder))?)
            .filter(|whole| self.outputs.len() > MAX_SYNCED_SINGLY && obeys_syncfs(whole));
        for (path, pieces) in &self.outputs {
            if !Path::new(path).components().all(|part| matches!(part, Component::Normal(_))) {
                return Err(Error::malformed(
                    Party::Sandbox,
                    format!("{path:?} is not an output's path"),
                ));
            }
            let target = folder.join(path);
            let mut hasher = FileHasher::default();
            let local = |error: io::Error| Error::input(format!("cannot write {path}: {error}"));
            let mut file = fs::create_dir_all(target.parent().unwrap_or(folder))
                .and_then(|()| File::create_new(&target))
                .map_err(local)?;
            for piece in pieces {
                let content = self.reader.read(*piece).map_err(unreadable)?;
                file.write_all(content).and_then(|()| hasher.write_all(content)).map_err(local)?;
                written.send_modify(|bytes| *bytes += content.len() as u64);
                if written.is_closed() {
                    return Err(Error::new(ErrorKind::Cancelled, "the fetch was cancelled"));
                }
            }
            if whole.is_none() {
                file.sync_all().map_err(local)?;
            }
            files.insert(path.clone(), hasher.finish());
        }
        #[cfg(target_os = "linux")]
        if let Some(whole) = whole {
            rustix::fs::syncfs(whole).map_err(|error| with_path(folder)(error.into()))?;
        }
        Ok(files)
    }
}

/// Whether this is ext4, XFS or Btrfs. FUSE, for one, does not pass `syncfs` on to its server.
#[cfg(target_os = "linux")]
fn obeys_syncfs(folder: &File) -> bool {
    rustix::fs::fstatfs(folder)
        .is_ok_and(|it| matches!(it.f_type, 0xef53 | 0x5846_5342 | 0x9123_683e))
}

#[cfg(not(target_os = "linux"))]
fn obeys_syncfs(_: &File) -> bool {
    false
}

async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Error::input)?
}

impl Jobs<'_> {
    /// Tries each host that claims to have the results, so that a lying host cannot hide another's
    /// copy.
    async fn results(self, ticket: &Ticket) -> Result<Option<Results>, Error> {
        let mut failures = Failures::default();
        for (host, storage) in
            self.client.hosts_with_object(ticket.storage_token.prefix(), ObjectId::RESULTS).await?
        {
            let key = Key::new(ticket.key.expose()).map_err(Error::input)?;
            match on_thread(|| Results::open(storage, key).map_err(unreadable)).await {
                Ok(results) => return Ok(Some(results)),
                Err(error) => failures.add(&host.address, error),
            }
        }
        if failures.is_empty() { Ok(None) } else { Err(failures.into_error()) }
    }

    /// Checks a job receipt against the launch digest that the sandbox first attested with.
    async fn verify_receipt(self, id: SandboxId, receipt: &[u8]) -> Result<VerifiedReceipt, Error> {
        let record = self.client.sandbox(id).await?;
        let refused = |cause: String| {
            Error::new(ErrorKind::Attestation, format!("the job's receipt is refused: {cause}"))
        };
        let policy = self
            .client
            .workloads()
            .get(&record.workload)
            .await?
            .policy
            .expecting_measurements([record.measurement]);
        let receipt = Unappraised::read(receipt).map_err(|error| refused(error.to_string()))?;
        let at = receipt.finished_at();
        let proven = receipt
            .appraise(&self.client.appraiser, policy, at)
            .map_err(|refusal| refused(refusal.to_string()))?;
        if proven.sandbox_id() != id {
            return Err(refused(format!("expected sandbox {id}, found {}", proven.sandbox_id())));
        }
        proven.verify_evidence_kind(self.client.evidence_kind()).map_err(refused)?;
        Ok(proven)
    }

    pub(super) async fn stored_status(
        self,
        id: SandboxId,
        ticket: &Ticket,
        log_offset: u64,
    ) -> Result<Option<JobStatus>, Error> {
        let Some(results) = self.results(ticket).await? else { return Ok(None) };
        let state = match results.failure() {
            Some(cause) => JobState::Failed { cause },
            None => JobState::Finished {
                exit_status: self
                    .verify_receipt(id, &results.receipt)
                    .await?
                    .statement()
                    .exit_status,
            },
        };
        let start = results.log_start.unwrap_or(0);
        let log = usize::try_from(log_offset.saturating_sub(start))
            .ok()
            .and_then(|skipped| results.log.get(skipped..));
        Ok(Some(JobStatus {
            state,
            log_offset: log_offset.max(start),
            log: log.unwrap_or_default().to_vec(),
        }))
    }

    /// Creates the output folder `out`, readable only by its owner. If it exists, it must be empty.
    pub fn prepare_folder(out: &Path) -> Result<(), Error> {
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        match builder
            .recursive(true)
            .create(out)
            .and_then(|()| fs::read_dir(out))
            .map(|mut entries| entries.next())
        {
            Ok(None) => Ok(()),
            Ok(Some(_)) => {
                Err(Error::input(format!("{} is not empty; name a new folder", out.display())))
            }
            Err(error) => Err(Error::input(format!("{}: {error}", out.display()))),
        }
    }

    /// Writes a finished job's outputs to the new or empty folder `out`, and last `receipt.cose`.
    /// Nothing appears unless every file matches the receipt. `progress` gets the bytes written so
    /// far and the total.
    pub async fn fetch(
        self,
        id: SandboxId,
        out: &Path,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<VerifiedReceipt, Error> {
        let results = self.results(&Ticket::load(&self.client.jobs_folder, id)?).await?;
        let mut results = results.ok_or_else(|| {
            Error::new(
                ErrorKind::NotFound,
                format!("no host has results of job {id}; `sealroom job status` tells why"),
            )
        })?;
        if let Some(cause) = results.failure() {
            return Err(Error::new(
                ErrorKind::Failed(Party::Sandbox),
                format!("job {id} has failed: {cause}"),
            ));
        }
        let proven = self.verify_receipt(id, &results.receipt).await?;
        Self::prepare_folder(out)?;
        let expected = proven.statement().outputs.clone();
        let out = out.to_owned();
        let (written, mut so_far) = watch::channel(0);
        let total = expected.values().fold(0_u64, |sum, file| sum.saturating_add(file.size));
        let fetch = on_thread(move || {
            let local = |error: io::Error| Error::input(format!("{}: {error}", out.display()));
            let staged = tempfile::tempdir_in(&out).map_err(local)?;
            if results.write_outputs(staged.path(), &written)? != expected {
                return Err(Error::malformed(
                    Party::Sandbox,
                    "its outputs are not those of its receipt",
                ));
            }
            for entry in fs::read_dir(staged.path())
                .and_then(Iterator::collect::<io::Result<Vec<_>>>)
                .map_err(local)?
            {
                fs::rename(entry.path(), out.join(entry.file_name())).map_err(local)?;
            }
            file::write_public(&out.join(FILE_NAME), &results.receipt).map_err(Error::input)
        });
        let report = async {
            while so_far.changed().await.is_ok() {
                let done = *so_far.borrow_and_update();
                progress(done, total);
            }
        };
        tokio::join!(fetch, report).0.map(|()| proven)
    }
}
