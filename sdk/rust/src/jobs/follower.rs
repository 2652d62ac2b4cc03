//! Following a job to its end, over as few attested connections as it takes.

use std::time::{Duration, Instant};

use sealroom_identity::SandboxId;

use super::{JobStatus, Jobs};
use crate::{Client, Error, ErrorKind, Sandbox};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long to retry while hostd or the network is unavailable.
const RETRY_TIMEOUT: Duration = Duration::from_secs(60);

/// A job's statuses, one after another.
pub struct JobFollower<'a> {
    client: &'a Client,
    id: SandboxId,
    sandbox: Option<Sandbox>,
    /// The offset of the next log bytes. `None` until the first status.
    offset: Option<u64>,
}

impl<'a> Jobs<'a> {
    /// Follows a job. Its log starts at the oldest output that is kept.
    pub fn follow(self, id: SandboxId) -> JobFollower<'a> {
        JobFollower { client: self.client, id, sandbox: None, offset: None }
    }
}

impl JobFollower<'_> {
    /// The status after a short wait, with the log since the last one.
    pub async fn next(&mut self) -> Result<JobStatus, Error> {
        if self.offset.is_some() {
            if self.sandbox.is_none() {
                self.sandbox = self.client.connect(self.id).await.ok();
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        let offset = self.offset.unwrap_or(0);
        let start = Instant::now();
        let mut status = async { self.sandbox.as_ref()?.job_status(offset).await.ok() }.await;
        if status.is_none() {
            self.sandbox = None;
        }
        loop {
            if let Some(status) = status {
                self.offset = Some(status.log_offset.saturating_add(status.log.len() as u64));
                return Ok(status);
            }
            match self.client.jobs().status(self.id, offset).await {
                Err(error)
                    if matches!(error.kind(), ErrorKind::Unavailable(_))
                        && start.elapsed() < RETRY_TIMEOUT =>
                {
                    tokio::time::sleep(4 * POLL_INTERVAL).await
                }
                found => status = Some(found?),
            }
        }
    }
}
