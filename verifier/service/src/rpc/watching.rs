//! Guests' long polls for changes. A change may come through another replica, so the audit log's
//! size is polled.

use std::sync::Arc;
use std::time::Duration;

use sealroom_proto::v1::{WatchRequest, WatchResponse};
use sealroom_util::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::blocking;
use super::listeners::Closing;
use crate::access::GuestConnection;
use crate::error::Error;
use crate::ops::{SandboxStatus, Verifier};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Shorter than a guest's timeout for any call.
const MAX_WAIT: Duration = Duration::from_secs(20);

/// Watches the size of the audit log, which grows with every change.
#[derive(Clone)]
pub(super) struct Changes(watch::Receiver<u64>);

impl Changes {
    /// Once the verifier is `closing`, all waits end.
    pub(super) fn follow(verifier: Arc<Verifier>, mut closing: Closing) -> Self {
        let (sender, receiver) = watch::channel(0);
        let poll = async move {
            loop {
                sleep(POLL_INTERVAL).await;
                let read =
                    |verifier: &Verifier, now| verifier.store.read(now, |tx| tx.log().size());
                if let Ok(size) = blocking(&verifier, read).await {
                    sender.send_if_modified(|known| std::mem::replace(known, size) != size);
                }
            }
        };
        tokio::spawn(async move {
            tokio::select! {
                () = poll => {}
                _ = closing.changed() => {}
            }
        });
        Self(receiver)
    }

    pub(super) async fn wait_for_change(
        mut self,
        verifier: &Arc<Verifier>,
        guest: Arc<GuestConnection>,
        WatchRequest { secrets_revision, ends_at }: WatchRequest,
    ) -> Result<WatchResponse, Error> {
        let id = guest.unverified_id();
        let deadline = Instant::now() + MAX_WAIT;
        let has_changed = |it: &SandboxStatus| {
            it.revision != secrets_revision || it.ends_at.map_or(0, Timestamp::unix) != ends_at
        };
        self.0.mark_unchanged();
        let first = move |verifier: &Verifier, now| verifier.watch(&guest, secrets_revision, now);
        let mut status = blocking(verifier, first).await?;
        while !status.is_killed
            && !has_changed(&status)
            && let Ok(Ok(())) = timeout_at(deadline, self.0.changed()).await
        {
            status =
                blocking(verifier, move |verifier, now| verifier.sandbox_status(id, now)).await?;
        }
        Ok(WatchResponse {
            date: Timestamp::now().unix(),
            is_killed: status.is_killed,
            has_changed: has_changed(&status),
        })
    }
}
