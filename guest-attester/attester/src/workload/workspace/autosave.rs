//! The saves of `/workspace` that no client asks for: periodic checkpoints, and the one at the sandbox's end.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::SaveKind;
use crate::verifier::LinkError;
use crate::workload::Service;
use crate::{lock, log};

const DEFAULT_INTERVAL_SECONDS: u32 = 300;
const CHECKPOINT_RETRY: Duration = Duration::from_secs(30);
const END_RETRY: Duration = Duration::from_secs(5);
/// How long an ended sandbox waits for its verifier or the host's storage.
const END_TIMEOUT: Duration = Duration::from_secs(600);

impl Service {
    pub(in crate::workload) async fn checkpoint_periodically(self: Arc<Self>, seconds: u32) {
        let interval = Duration::from_secs(
            if seconds == 0 { DEFAULT_INTERVAL_SECONDS } else { seconds }.into(),
        );
        let Ok(workspace) = self.workspace() else { return };
        let mut pause = interval;
        loop {
            sleep(std::mem::replace(&mut pause, interval)).await;
            if !workspace.is_paused()
                && !workspace.unsaved().await.is_ok_and(|it| it.count == 0)
                && let Err(error) = self.save(SaveKind::Checkpoint).await
            {
                // The cause may name a file of the workload's, so it stays out of the guest's log.
                log::write("an automatic checkpoint failed; `sandbox checkpoint` shows why");
                *lock(&workspace.problem) = format!("{error:#}");
                pause = interval.min(CHECKPOINT_RETRY);
            }
        }
    }

    /// Saves however the sandbox ends, except by a kill, after which the verifier accepts no new version of the
    /// workspace.
    pub(crate) async fn save_at_the_end(&self) {
        let start = Instant::now();
        let mut next_upload = Duration::ZERO;
        while self.workspace().is_ok()
            && !self.verifier.is_killed()
            && start.elapsed() < END_TIMEOUT
        {
            match self.verifier.close_workspace().await {
                Err(LinkError::NoAnswer(_)) => {}
                Ok(()) if start.elapsed() < next_upload => {}
                Ok(()) if self.save(SaveKind::Last).await.is_err() && self.disk.check().is_ok() => {
                    next_upload = start.elapsed() * 3 / 2;
                }
                _ => return,
            }
            sleep(END_RETRY).await;
        }
    }
}
