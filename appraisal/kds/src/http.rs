//! One HTTP request to AMD's key service, with its time and size limits and its retries.

use std::io::ErrorKind;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use sealroom_appraisal::Subject;
use sealroom_https::Route;
use sealroom_util::Printable;
use ureq::{Agent, Timeout};

use crate::error::Failure;
use crate::{Address, Limits};

const MAX_ANSWER_BYTES: u64 = 64 << 10;
/// One odd header must not block lookups of a key forever.
const MAX_PAUSE: Duration = Duration::from_secs(3600);

pub(crate) struct Http {
    address: Address,
    limits: Limits,
    /// Made at the first request, since that reads the system's TLS roots.
    agent: OnceLock<Agent>,
    /// The latest connection failure, so that later lookups do not each wait for an unreachable
    /// network.
    outage: Mutex<Option<(Instant, Failure)>>,
}

impl Http {
    pub(crate) fn new(address: Address, limits: Limits) -> Self {
        Self { address, limits, agent: OnceLock::new(), outage: Mutex::default() }
    }

    pub(crate) fn get(&self, subject: Subject, deadline: Instant) -> Result<Vec<u8>, Failure> {
        let outage = || self.outage.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((since, failure)) = &*outage()
            && since.elapsed() < self.limits.remember
        {
            return Err(failure.clone());
        }
        let url = self.address.url(subject);
        let mut back_off = self.limits.back_off;
        loop {
            match self.request(&url, back_off, deadline) {
                Err(Failure::Throttled { pause, .. }) if Instant::now() + pause < deadline => {
                    thread::sleep(pause);
                    back_off = back_off.saturating_mul(2);
                }
                Err(failure @ Failure::Unreachable(_)) => {
                    *outage() = Some((Instant::now(), failure.clone()));
                    return Err(failure);
                }
                outcome => return outcome,
            }
        }
    }

    fn request(
        &self,
        url: &str,
        back_off: Duration,
        deadline: Instant,
    ) -> Result<Vec<u8>, Failure> {
        let agent = self.agent.get_or_init(|| self.new_agent());
        let time = deadline.saturating_duration_since(Instant::now()).min(self.limits.request);
        let request = agent.get(url).config().timeout_global(Some(time)).build();
        let mut response = request.call().map_err(explain)?;
        match response.status().as_u16() {
            200 => {
                let body = response.body_mut().with_config().limit(MAX_ANSWER_BYTES);
                body.read_to_vec().map_err(explain)
            }
            404 => Err(Failure::Unknown),
            status @ (429 | 503) => {
                let header = response.headers().get("retry-after");
                let asked =
                    header.and_then(|value| retry_after(value.to_str().ok()?, SystemTime::now()));
                // Even "at once" gets a growing pause.
                let pause = asked.unwrap_or(back_off).max(back_off / 10).min(MAX_PAUSE);
                Err(Failure::Throttled { status, pause })
            }
            status => Err(Failure::Status(status)),
        }
    }

    fn new_agent(&self) -> Agent {
        // The system's roots let a company's TLS-inspecting proxy work. TLS only hides which chip is
        // looked up: trust in the answers rests on AMD's signatures.
        let route = if self.address.is_loopback { Route::Direct } else { Route::SystemProxy };
        let config = sealroom_https::client_config(&sealroom_https::system_roots(), route)
            .max_idle_connections(0)
            .timeout_resolve(Some(self.limits.connect))
            .timeout_connect(Some(self.limits.connect));
        config.build().new_agent()
    }
}

fn retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    value.trim().parse().map(Duration::from_secs).ok().or_else(|| {
        Some(httpdate::parse_http_date(value).ok()?.duration_since(now).unwrap_or_default())
    })
}

fn explain(error: ureq::Error) -> Failure {
    use ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable};
    use ureq::Error;

    let cause = Printable(&error.to_string()).to_string();
    match error {
        Error::HostNotFound
        | Error::ConnectionFailed
        | Error::ConnectProxyFailed(_)
        | Error::Timeout(Timeout::Resolve | Timeout::Connect) => Failure::Unreachable(cause),
        Error::Io(error)
            if matches!(error.kind(), ConnectionRefused | HostUnreachable | NetworkUnreachable) =>
        {
            Failure::Unreachable(cause)
        }
        Error::Timeout(_) => Failure::Deadline,
        Error::BodyExceedsLimit(limit) => {
            Failure::Refused(format!("it exceeds the limit of {limit} bytes"))
        }
        _ => Failure::Broken(cause),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let read = |value| retry_after(value, SystemTime::UNIX_EPOCH + Duration::from_secs(60));
        assert_eq!(read(" 7 "), Some(Duration::from_secs(7)));
        assert_eq!(read("Thu, 01 Jan 1970 00:01:30 GMT"), Some(Duration::from_secs(30)));
        assert_eq!(read("Thu, 01 Jan 1970 00:00:30 GMT"), Some(Duration::ZERO));
        assert_eq!([read("-1"), read("soon")], [None, None]);
    }
}
