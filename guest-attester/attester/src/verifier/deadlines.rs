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

    /// Once the sandbox's SVID and credential have expired, the guest may have missed new rules or a kill.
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

#[cfg(test)]
mod tests {
    use super::*;

    fn after(seconds: u64) -> Option<Deadline> {
        Some(Deadline::at(Timestamp::EPOCH.plus(Duration::from_secs(seconds)), Timestamp::EPOCH))
    }

    /// When a wait for `first` ends, if the deadline becomes `second` after 5 s. `None` if it never does.
    async fn seconds_waited(
        first: Option<Deadline>,
        second: impl Fn() -> Option<Deadline>,
    ) -> Option<u64> {
        let start = Instant::now();
        let (sender, mut receiver) = watch::channel(first);
        let wait = async {
            let ended = timeout(Duration::from_secs(3600), wait_until(&mut receiver)).await;
            ended.ok().map(|()| start.elapsed().as_secs())
        };
        let change = async {
            tokio::time::sleep(Duration::from_secs(5)).await;
            sender.send_replace(second());
        };
        tokio::join!(wait, change).0
    }

    #[tokio::test(start_paused = true)]
    async fn the_latest_deadline_counts_whether_it_is_later_or_earlier() {
        assert_eq!(seconds_waited(after(10), || after(60)).await, Some(65));
        assert_eq!(seconds_waited(after(60), || after(1)).await, Some(6));
        assert_eq!(seconds_waited(after(2), || after(60)).await, Some(2));
    }

    #[tokio::test(start_paused = true)]
    async fn nothing_expires_until_a_deadline_is_set() {
        assert_eq!(seconds_waited(None, || None).await, None);
        assert_eq!(seconds_waited(None, || after(10)).await, Some(15));
    }

    #[tokio::test(start_paused = true)]
    async fn a_date_in_the_past_expires_at_once() {
        let past = Deadline::at(Timestamp::EPOCH, Timestamp::now());
        assert_eq!(seconds_waited(Some(past), || None).await, Some(0));
    }
}
