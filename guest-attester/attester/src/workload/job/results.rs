//! Sealing (encrypting) a job's outputs, its receipt and its log under its client's key, and storing them on the
//! host.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use sealroom_identity::{ObjectId, StorageToken};
use sealroom_proto::v1::JobStage;
use sealroom_receipt::{ARCHIVE_NAME, Draft, FILE_NAME, FileHasher, Files, Listing, Statement};
use sealroom_sealed::results::{FAILURE, LOG, OUTPUT, RECEIPT};
use sealroom_sealed::{Entry, Key, Known, PIECE_BYTES, Writer};
use sealroom_util::{Printable, Timestamp};
use tokio::runtime::Handle;

use super::{Execution, Job};
use crate::lock;
use crate::storage::Storage;
use crate::workload::Service;
use crate::workload::files::OUTPUTS;

const RETRY_PAUSE: Duration = Duration::from_secs(5);

struct Results<'a> {
    writer: Writer<'a, Storage>,
    /// One buffer for all files, since the allocator wipes each that is freed.
    piece: Vec<u8>,
}

/// `observe` sees each piece before it is sealed.
fn add(
    Results { writer, piece }: &mut Results<'_>,
    name: &str,
    mut at: u64,
    mut content: impl Read,
    mut observe: impl FnMut(&[u8]),
) -> io::Result<()> {
    writer.entry(Entry { name: name.into(), ..Entry::default() })?;
    while let count @ 1.. = content.by_ref().take(PIECE_BYTES as u64).read_to_end(piece)? {
        observe(piece);
        writer.content(at, piece)?;
        at += count as u64;
    }
    Ok(())
}

/// A job's outputs.
struct Outputs {
    /// Those that the receipt lists one by one. Any others go into one tar archive.
    named: Listing,
    has_archive: bool,
}

impl Job {
    fn list_outputs(&self) -> anyhow::Result<Outputs> {
        ensure!(
            Path::new(OUTPUTS).symlink_metadata().is_ok_and(|it| it.is_dir()),
            "{OUTPUTS} is no longer a folder"
        );
        let Ok(mut named) = Listing::of(OUTPUTS.as_ref()) else {
            self.log_note(format_args!(
                "there are more outputs than a receipt can name, so all are in {ARCHIVE_NAME}"
            ));
            return Ok(Outputs { named: Listing::default(), has_archive: true });
        };
        let is_reserved = |path: &str| {
            let top = path.split('/').next().unwrap_or_default();
            [FILE_NAME, ARCHIVE_NAME].iter().any(|name| top.eq_ignore_ascii_case(name))
        };
        let reserved =
            named.files.extract_if(.., |path, _| is_reserved(path)).map(|(path, _)| path);
        let unnamed: Vec<_> = reserved.chain(named.others.iter().cloned()).collect();
        for path in &unnamed {
            self.log_note(format_args!(
                "{} goes to {ARCHIVE_NAME}, since a receipt cannot name it",
                Printable(path)
            ));
        }
        let holds_a_file = |folder: &&String| {
            let start = format!("{folder}/");
            named
                .files
                .range(start.clone()..)
                .next()
                .is_some_and(|(path, _)| path.starts_with(&start))
        };
        if unnamed.is_empty() {
            for folder in named.folders.iter().filter(|folder| !holds_a_file(folder)) {
                self.log_note(format_args!("{} is left out: it holds no file", Printable(folder)));
            }
        }
        Ok(Outputs { named, has_archive: !unnamed.is_empty() })
    }

    /// Each output is read once, so that what is hashed is what is sealed.
    fn add_outputs(
        &self,
        results: &mut Results<'_>,
        Outputs { named: listing, has_archive }: &Outputs,
    ) -> anyhow::Result<Files> {
        let mut outputs = Files::new();
        self.set_stage(JobStage::Sealing, listing.bytes());
        let mut add_output = |path: &str, content: &mut dyn Read| {
            let mut hasher = FileHasher::default();
            let observe = |piece: &[u8]| {
                drop(hasher.write_all(piece));
                self.advance(piece.len() as u64);
            };
            add(results, &format!("{OUTPUT}{path}"), 0, content, observe)
                .with_context(|| path.to_owned())?;
            outputs.insert(path.to_owned(), hasher.finish());
            anyhow::Ok(())
        };
        for path in listing.files.keys() {
            add_output(path, &mut File::open(Path::new(OUTPUTS).join(path))?)?;
        }
        if *has_archive {
            let (mut archive, input) = io::pipe()?;
            std::thread::scope(|threads| {
                let packer = threads.spawn(|| self.archive(listing, input));
                let added = add_output(ARCHIVE_NAME, &mut archive);
                drop(archive);
                let packed = packer.join().map_err(|_| anyhow!("the archive was cut short"))?;
                added.and(packed.context(ARCHIVE_NAME))
            })?;
        }
        Ok(outputs)
    }
}

impl Service {
    /// Returns once the host confirms that the results are durable. It retries until the sandbox ends.
    pub(super) async fn store_results(
        self: &Arc<Self>,
        job: &Job,
        storage_token: StorageToken,
        key: Key,
        execution: anyhow::Result<Execution>,
    ) {
        let service = Arc::clone(self);
        let job = job.clone();
        let store = move || {
            let mut outcome = execution.and_then(|execution| Ok((execution, job.list_outputs()?)));
            loop {
                let mut storage = Storage::new(storage_token, service.launch.opener.clone());
                match service.try_to_store(&job, &mut storage, &key, &outcome) {
                    Ok(()) => return,
                    Err(error) if outcome.is_ok() && !storage.has_failed => outcome = Err(error),
                    Err(error) => {
                        lock(&job.0.progress).problem = format!("{error:#}");
                        std::thread::sleep(RETRY_PAUSE);
                    }
                }
            }
        };
        drop(tokio::task::spawn_blocking(store).await);
    }

    /// Gets the date from the verifier, since the host controls the guest's clock.
    async fn await_date(&self, job: &Job) -> Timestamp {
        let earlier = lock(&job.0.progress).problem.clone();
        loop {
            match self.verifier.fresh_date().await {
                Ok(date) => {
                    lock(&job.0.progress).problem = earlier;
                    return date;
                }
                Err(error) => lock(&job.0.progress).problem = error.to_string(),
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    fn try_to_store(
        &self,
        job: &Job,
        storage: &mut Storage,
        key: &Key,
        outcome: &anyhow::Result<(Execution, Outputs)>,
    ) -> anyhow::Result<()> {
        // An attempt whose last answer was lost has stored everything, and a client may be reading it.
        match sealroom_sealed::Source::open(storage, ObjectId::RESULTS, 0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => storage.has_failed = false,
            found => return Ok(found.map(drop)?),
        }
        // If pruning fails, the leftovers only waste space.
        drop(storage.prune(0, BTreeSet::new()));
        storage.has_failed = false;
        let known = Known::default();
        let writer = Writer::new(storage, key, 0, &known);
        let mut results = Results { writer, piece: Writer::<Storage>::buffer() };
        let (name, content) = match outcome {
            Ok((execution, listing)) => {
                let outputs = job.add_outputs(&mut results, listing)?;
                // The revocation list (CRL) in the receipt must be valid at this time, so the time is asked for
                // last.
                let finished_at = Handle::current().block_on(self.await_date(job));
                (RECEIPT, self.sign_receipt(execution, outputs, finished_at)?)
            }
            Err(error) => (
                FAILURE,
                self.disk
                    .check()
                    .map_or_else(|fault| fault.to_string(), |()| format!("{error:#}"))
                    .into(),
            ),
        };
        let (start, log) = lock(&job.0.log).since(0);
        add(&mut results, name, 0, &content[..], |_| {})?;
        add(&mut results, LOG, start, &log[..], |_| {})?;
        let head = results.writer.finish()?.head;
        Ok(storage.put(ObjectId::RESULTS, &head)?)
    }

    fn sign_receipt(
        &self,
        execution: &Execution,
        outputs: Files,
        finished_at: Timestamp,
    ) -> anyhow::Result<Vec<u8>> {
        self.disk.check()?;
        let runtime = Handle::current();
        let provisioned = runtime
            .block_on(self.verifier.provisioned())
            .context("the job's secrets were not recorded")?;
        let draft = Draft::new(&Statement {
            launch_digest: self.launch.digest,
            launch_document: String::from_utf8(self.launch.document.to_bytes())?,
            entry: self.entry.clone(),
            inputs: execution.inputs.clone(),
            outputs,
            exit_status: execution.exit_status,
            secrets: provisioned.secrets,
            egress: provisioned.egress,
            finished_at,
            evidence_kind: Some(
                self.verifier.evidence_kind().context("the guest has not enrolled")?,
            ),
        })?;
        let (report, endorsements) =
            runtime.block_on(self.launch.identity.report(draft.report_data()))?;
        let identity = self
            .verifier
            .issued_identity()
            .borrow()
            .clone()
            .context("the sandbox has no credential")?;
        let valid_at = identity.expires_at.minus(Duration::from_secs(1));
        Ok(draft.sign(&report, &endorsements, &identity.credential_cose.0, valid_at)?)
    }
}
