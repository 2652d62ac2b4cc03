//! Jobs: inputs go in, the entry command runs, and the results wait on the host for this client.
//!
//! The entry command is the fixed command in the image. A `Ticket` is the local file that locates
//! and decrypts one job's results.

mod follower;
mod inputs;
mod results;
mod ticket;

use sealroom_identity::SandboxId;
use sealroom_proto::v1;
use serde::Serialize;

pub use self::follower::JobFollower;
pub use self::inputs::JobInputs;
use self::ticket::Ticket;
use crate::link::call;
use crate::{Client, Error, ErrorKind, Party, Sandbox, State};

/// What a job that has not ended is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum JobStage {
    /// It waits for its inputs.
    Uploading,
    /// It hashes them.
    Hashing,
    /// Its entry command runs.
    Running,
    /// It stores its results.
    Sealing,
}

/// The state of a job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "state", rename_all = "lowercase")]
#[non_exhaustive]
pub enum JobState {
    /// The job's sandbox is running.
    #[non_exhaustive]
    Running {
        /// The current stage.
        stage: JobStage,
        /// The bytes processed so far, while files are hashed, or encrypted and stored.
        done_bytes: u64,
        /// The bytes to process in this stage.
        total_bytes: u64,
        /// Why its results are not stored yet. It keeps trying.
        problem: Option<String>,
    },
    /// Its outputs and its receipt can be fetched.
    #[non_exhaustive]
    Finished {
        /// The exit status of the entry command.
        exit_status: u8,
    },
    /// It has ended without a receipt.
    #[non_exhaustive]
    Failed {
        /// Why the job failed.
        cause: String,
    },
}

/// A job's state, and the end of its entry command's output.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct JobStatus {
    /// The job's state.
    #[serde(flatten)]
    pub state: JobState,
    /// The offset of `log`. It is later than the requested offset if more than 1 MiB has followed
    /// that.
    #[serde(skip)]
    pub log_offset: u64,
    /// Standard output and standard error, interleaved.
    #[serde(skip)]
    pub log: Vec<u8>,
}

impl Sandbox {
    /// The status of this sandbox's job. Once this fails, [`Jobs::status`] tells why.
    pub async fn job_status(&self, log_offset: u64) -> Result<JobStatus, Error> {
        let progress =
            call(Party::Sandbox, self.guest().get_job(v1::GetJobRequest { log_offset })).await?;
        let stage = match progress.stage() {
            v1::JobStage::Uploading => JobStage::Uploading,
            v1::JobStage::Hashing => JobStage::Hashing,
            v1::JobStage::Running => JobStage::Running,
            v1::JobStage::Sealing => JobStage::Sealing,
        };
        let v1::JobProgress { done_bytes, total_bytes, log_offset, log, problem, .. } = progress;
        let problem = Some(problem).filter(|text| !text.is_empty());
        Ok(JobStatus {
            state: JobState::Running { stage, done_bytes, total_bytes, problem },
            log_offset,
            log,
        })
    }
}

/// The calls that manage jobs. From [`Client::jobs`].
#[derive(Clone, Copy)]
pub struct Jobs<'a> {
    client: &'a Client,
}

impl Client {
    /// Starts, follows, fetches and removes jobs.
    pub fn jobs(&self) -> Jobs<'_> {
        Jobs { client: self }
    }
}

impl Jobs<'_> {
    /// Uploads `inputs` to a sandbox that was created as a job, and starts it. `progress` gets the
    /// bytes sent so far. The key of the results is kept in the configuration's `jobs` folder.
    pub async fn start(
        self,
        sandbox: &Sandbox,
        inputs: &JobInputs,
        progress: impl FnMut(u64),
    ) -> Result<(), Error> {
        // With a request ID (an idempotency key), an earlier call may already have started this
        // job.
        let mut guest = sandbox.guest();
        let (earlier, usage) = tokio::join!(
            call(Party::Sandbox, guest.get_job(v1::GetJobRequest { log_offset: u64::MAX })),
            sandbox.usage()
        );
        let earlier = earlier?;
        if earlier.stage() != v1::JobStage::Uploading {
            let digest = inputs.read_digest().await?;
            inputs.digest.get_or_init(|| digest);
            return (earlier.inputs_sha256 == digest.to_string())
                .then_some(())
                .ok_or_else(|| inputs.conflict());
        }
        let total = inputs.bytes();
        let capacity = usage?.workspace_limit_bytes;
        if total > capacity {
            return Err(Error::input(format!(
                "the inputs take {} MiB, and /workspace has {}; give the job a disk (--disk) with room for its outputs too",
                total.div_ceil(1 << 20),
                capacity >> 20
            )));
        }
        let ticket = Ticket::load_or_make(&self.client.jobs_folder, sandbox.id())?;
        let uploaded = tokio::select! {
            uploaded = inputs.upload(sandbox, progress) => uploaded,
            ended = self.client.wait_until_ended(sandbox.id()) => return Err(ended),
        };
        let digest = match uploaded {
            Ok(digest) => digest,
            Err(error) => return Err(self.client.explain_loss(sandbox.id(), error).await),
        };
        inputs.digest.get_or_init(|| digest);
        let request = v1::StartJobRequest {
            storage_token: ticket.storage_token.to_string(),
            key: Some(ticket.key),
            inputs_sha256: digest.to_string(),
        };
        call(Party::Sandbox, sandbox.guest().start_job(request)).await.map(drop)
    }

    /// A job's status, from its stored results or else from its sandbox. `log_offset` is how much
    /// of the log the caller already has.
    pub async fn status(self, id: SandboxId, log_offset: u64) -> Result<JobStatus, Error> {
        let ticket = Ticket::load(&self.client.jobs_folder, id)?;
        if let Some(status) = self.stored_status(id, &ticket, log_offset).await? {
            return Ok(status);
        }
        let error =
            match async { self.client.connect(id).await?.job_status(log_offset).await }.await {
                Ok(status) => return Ok(status),
                Err(error) => error,
            };
        // A job stores its results before it ends, so read the state first and the results second.
        let state = self.client.sandbox(id).await?.state;
        let cause = match (self.stored_status(id, &ticket, log_offset).await?, state) {
            (Some(status), _) => return Ok(status),
            (None, State::Expired) => "its lifetime was over before it had finished",
            (None, State::CutOff) => "an update of its workload has cut it off",
            (None, State::Killed) => "its sandbox has ended, and no host has its results",
            (None, _) if error.kind() != ErrorKind::NotFound => return Err(error),
            (None, State::Silent) => "it has fallen silent, and no host has its VM or its results",
            // The job may still be running, whatever the hosts say.
            (None, _) => {
                let cause = format!(
                    "no host has the VM or the results of job {id}, which the verifier counts as {state}; a VM that has died falls silent within 10 minutes"
                );
                return Err(Error::new(ErrorKind::Unavailable(Party::Sandbox), cause));
            }
        };
        Ok(JobStatus {
            state: JobState::Failed { cause: cause.to_owned() },
            log_offset,
            log: Vec::new(),
        })
    }

    /// Kills a job if it still runs, destroys the key of its results, and has the hosts delete them.
    pub async fn remove(self, id: SandboxId) -> Result<(), Error> {
        let ticket = Ticket::load(&self.client.jobs_folder, id)?;
        self.client.revoke_or_stop(id).await?;
        // Destroy the key first, so that no host can keep the results readable.
        Ticket::destroy(&self.client.jobs_folder, id)?;
        let stopped = self.client.stop_revoked(id).await;
        let removed = self.client.remove_prefix(ticket.storage_token).await;
        stopped.and(removed).map_err(|error| {
            error.with_line(format!(
                "The key of its results is destroyed. A host's operator can remove the storage prefix {}.",
                ticket.storage_token.prefix()
            ))
        })
    }
}
