//! What a guest does by its own clock when its verifier is away. A host can slow that clock, and an
//! outage cannot.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use sealroom_util::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::Verifier;
use crate::log;

/// For hearing of an extension that came at the last moment.
const LAST_QUESTION: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(super) struct Deadline {
    pub(super) date: Timestamp,
    moment: Instant,
}

impl Deadline {
    /// `now` is cut to the second, so this is never early by the verifier's clock.
    pub(super) fn at(date: Timestamp, now: Timestamp) -> Self {
        Self { date, moment: Instant::now() + date.since(now) }
    }
}

/// Ends once the deadline has passed, however often it is moved.
async fn passing(deadline: &mut watch::Receiver<Option<Deadline>>) {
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
            passing(&mut end).await;
            let known = end.borrow().map(|it| it.date);
            drop(timeout(LAST_QUESTION, self.refresh()).await);
            if end.borrow().map(|it| it.date) == known {
                return;
            }
        }
    }

    /// Without credentials in force, the rules may be out of date and the sandbox killed.
    pub(crate) async fn close_egress_on_expiry(&self) -> Infallible {
        let mut expiry = self.expiry.subscribe();
        loop {
            passing(&mut expiry).await;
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
