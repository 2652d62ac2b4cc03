//! Learning of a kill, of new rules and of new secrets as they happen.

use std::sync::atomic::Ordering;
use std::time::Duration;

use sealroom_proto::v1;
use tokio::time::{Instant, sleep};

use super::{LinkError, Verifier};

/// Leaves the processor to the first command. The verifier looks for changes only at this interval anyway.
const FIRST_DELAY: Duration = Duration::from_millis(250);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(1);
/// A verifier at its limit closes its oldest connections, and each new one costs it a check of attestation
/// evidence. So after a short burst, a guest reconnects at most once in this interval.
const RECONNECTION_INTERVAL: Duration = Duration::from_secs(20);
const RECONNECTION_BURST: u32 = 3;

impl Verifier {
    /// Ends once the sandbox is killed.
    pub(crate) async fn watch(&self) {
        drop(self.issued_identity().wait_for(Option::is_some).await);
        sleep(FIRST_DELAY).await;
        let mut pause = FIRST_RETRY;
        let mut rate_limited_until = Instant::now();
        loop {
            let connections = self.link.connections();
            match self.await_change().await {
                Ok(true) => return self.is_killed.store(true, Ordering::Relaxed),
                Ok(false) => pause = FIRST_RETRY,
                Err(_) => {
                    sleep(pause).await;
                    pause = (2 * pause).min(LAST_RETRY);
                }
            }
            if self.link.connections() > connections {
                rate_limited_until = rate_limited_until.max(Instant::now()) + RECONNECTION_INTERVAL;
                let backlog = rate_limited_until.saturating_duration_since(Instant::now());
                sleep(backlog.saturating_sub(RECONNECTION_BURST * RECONNECTION_INTERVAL)).await;
            }
        }
    }

    pub(crate) fn is_killed(&self) -> bool {
        self.is_killed.load(Ordering::Relaxed)
    }

    /// Returns whether the sandbox is killed.
    async fn await_change(&self) -> Result<bool, LinkError> {
        let secrets_revision = self.state.lock().await.secrets_revision;
        let ends_at = self.end.borrow().map_or(0, |it| it.date.unix());
        let request = v1::WatchRequest { secrets_revision, ends_at };
        let answer = self.link.call(|client| client.ask(&request)).await?;
        if answer.has_changed && !answer.is_killed {
            self.refresh().await?;
        }
        Ok(answer.is_killed)
    }

    pub(super) async fn refresh(&self) -> Result<(), LinkError> {
        self.refresh_secrets(&mut *self.state.lock().await).await
    }
}
