//! The deadlines that a guest enforces by its own clock, so that they hold while the verifier is
//! unreachable. A hostile host can slow that clock, but an outage cannot.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use sealroom_util::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::Verifier;
use crate::log;

/// How long to wait for the verifier, in case the lifetime was extended at the last moment.
const FINAL_REFRESH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(super) struct Deadline {
    pub(super) date: Timestamp,
    moment: Instant,
}

impl Deadline {
    /// `now` is rounded down to a second, so the deadline is never early by the verifier's clock.
    pub(super) fn at(date: Timestamp, now: Timestamp) -> Self {
        Self { date, moment: Instant::now() + date.since(now) }
    }
}

/// Ends once the deadline has passed, however often it is moved.
async fn wait_until(deadline: &mut watch::Receiver<Option<Deadline>>) {
    loop {
        let moment = deadline.borrow_and_update().map(|it| it.moment);
        tokio::select! {
            () = sleep_until(moment.unwrap_or_else(Instant::now)), if moment.is_some() => return,
            _ = deadline.changed() => {}
        }
    }
}

impl Verifier {
    pub(crate) async fn lifetime_over(&self) {
        let mut end = self.end.subscribe();
        loop {
            wait_until(&mut end).await;
            let known = end.borrow().map(|it| it.date);
            drop(timeout(FINAL_REFRESH_TIMEOUT, self.refresh()).await);
            if end.borrow().map(|it| it.date) == known {
                return;
            }
        }
    }

    /// Once the credentials have expired, the guest may have missed new rules or a kill.
    pub(crate) async fn close_egress_on_expiry(&self) -> Infallible {
        let mut expiry = self.expiry.subscribe();
        loop {
            wait_until(&mut expiry).await;
            log::write("the credentials have expired, so egress is closed until they are renewed");
            self.close_egress();
            drop(expiry.changed().await);
            self.policy.send_modify(|policy| Arc::make_mut(policy).has_expired = false);
        }
    }

    pub(crate) fn close_egress(&self) {
        self.policy.send_modify(|policy| Arc::make_mut(policy).expire());
    }
}
