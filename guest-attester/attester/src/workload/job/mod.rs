//! A job: its inputs are hashed, its entry command runs, its results are stored, and the guest ends.

mod archive;
mod log;
mod results;

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::ensure;
use sealroom_proto::v1::{JobProgress, JobStage, StartJobRequest};
use sealroom_proto::{CHUNK_BYTES, FILE_CHUNK_BYTES};
use sealroom_receipt::{FileHasher, Files, Listing, digest_of};
use sealroom_sealed::Key;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::task::spawn_blocking;
use tonic::Status;

use self::log::Log;
use super::files::INPUTS;
use super::{Service, lock};

#[derive(Default, Clone)]
pub(super) struct Job(Arc<Shared>);

#[derive(Default)]
struct Shared {
    has_begun: AtomicBool,
    /// Its `log` field stays empty here, and is filled in for each reply.
    progress: Mutex<JobProgress>,
    log: Mutex<Log>,
}

/// What the entry command was given, and how it ended.
struct Execution {
    inputs: Files,
    exit_status: u8,
}

impl Job {
    pub(super) fn progress(&self, log_offset: u64) -> JobProgress {
        let (log_offset, log) = lock(&self.0.log).since(log_offset);
        JobProgress { log_offset, log, ..lock(&self.0.progress).clone() }
    }

    fn set_stage(&self, stage: JobStage, total_bytes: u64) {
        let mut progress = lock(&self.0.progress);
        progress.stage = stage.into();
        progress.done_bytes = 0;
        progress.total_bytes = total_bytes;
    }

    fn advance(&self, bytes: u64) {
        lock(&self.0.progress).done_bytes += bytes;
    }

    fn log_note(&self, text: std::fmt::Arguments<'_>) {
        lock(&self.0.log).push(format!("sealroom: {text}\n").as_bytes());
    }

    /// A receipt names files and their content alone, so this removes empty folders and resets every mode.
    fn hash_inputs(&self) -> anyhow::Result<Files> {
        let root = Path::new(INPUTS);
        let mut inputs = Files::new();
        let listing = Listing::of(root)?;
        ensure!(listing.others.is_empty(), "{INPUTS} holds something that is not a file");
        self.set_stage(JobStage::Hashing, listing.bytes());
        for folder in listing.folders.iter().rev() {
            match fs::remove_dir(root.join(folder)) {
                Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
                removed => removed?,
            }
        }
        // One buffer for all files, since the allocator wipes each that is freed.
        let mut buffer = vec![0; FILE_CHUNK_BYTES];
        for path in listing.files.into_keys() {
            let mut file = File::open(root.join(&path))?;
            let mut hasher = FileHasher::default();
            file.set_permissions(Permissions::from_mode(0o644))?;
            while let count @ 1.. = file.read(&mut buffer)? {
                hasher.write_all(&buffer[..count])?;
                self.advance(count as u64);
            }
            inputs.insert(path, hasher.finish());
        }
        Ok(inputs)
    }
}

impl Service {
    pub(super) fn job(&self) -> Result<&Job, Status> {
        self.job
            .get()
            .ok_or_else(|| Status::failed_precondition("this sandbox was not created for a job"))
    }

    pub(super) async fn begin_job(self: Arc<Self>, request: StartJobRequest) -> Result<(), Status> {
        let job = self.job()?.clone();
        let storage_token = sealroom_rpc::field("storage_token", &request.storage_token)?;
        let key = Key::new(request.key.unwrap_or_default().expose())
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        if job.0.has_begun.load(Ordering::Relaxed) {
            return Err(Status::already_exists("this job has already started"));
        }
        let write_block = self.files.refuse_writes().await?;
        job.0.has_begun.store(true, Ordering::Relaxed);
        lock(&job.0.progress).inputs_sha256 = request.inputs_sha256;
        job.set_stage(JobStage::Hashing, 0);
        tokio::spawn(async move {
            let execution = self.run_job(&job).await;
            self.store_results(&job, storage_token, key, execution).await;
            self.verifier.finish();
            // The inputs stay read-only until the guest stops.
            std::mem::forget(write_block);
        });
        Ok(())
    }

    async fn run_job(&self, job: &Job) -> anyhow::Result<Execution> {
        let hashing = job.clone();
        let inputs = spawn_blocking(move || hashing.hash_inputs()).await??;
        let expected = lock(&job.0.progress).inputs_sha256.clone();
        let actual = digest_of(&inputs);
        ensure!(
            expected.is_empty() || expected.parse().is_ok_and(|expected| actual == expected),
            "{INPUTS} holds other files than those it was started with, perhaps from another call with its request ID"
        );
        job.set_stage(JobStage::Running, 0);
        let (output, log) = io::pipe()?;
        let logging = job.clone();
        let mut output = pipe::Receiver::from_owned_fd(output.into())?;
        let process = self.spawn_entry(log.into()).await?;
        let collector = tokio::spawn(async move {
            let mut buffer = vec![0; CHUNK_BYTES];
            while let Ok(count @ 1..) = output.read(&mut buffer).await {
                lock(&logging.0.log).push(&buffer[..count]);
            }
        });
        let exit = process.exit().await;
        process.kill();
        process.all_gone().await?;
        collector.await?;
        if exit.out_of_memory {
            job.log_note(format_args!(
                "the entry command ran out of memory; a job gets more with --memory"
            ));
        }
        Ok(Execution { inputs, exit_status: exit.code.try_into()? })
    }
}
