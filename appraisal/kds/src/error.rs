//! Why a certificate or CRL could not be fetched from AMD's key service, or cached.

use std::time::Duration;

use sealroom_appraisal::Subject;
use sealroom_util::Timestamp;
use sealroom_util::file::FileError;

/// A lookup failed, or the cache did.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The item is not cached, and no service may be asked.
    #[error("the {0} is not in the cache, and no key service is in use")]
    Offline(Subject),
    /// The service gave no usable answer.
    #[error("could not get the {subject} from the key service: {cause}")]
    Fetch {
        /// What was asked for.
        subject: Subject,
        /// What happened.
        cause: String,
    },
    /// The known item is not valid at the time in question.
    #[error("the known {subject} is valid from {from} to {until}, not at {at}")]
    OutOfDate {
        /// What it is for.
        subject: Subject,
        /// The start of its validity.
        from: Timestamp,
        /// The end.
        until: Timestamp,
        /// The time in question.
        at: Timestamp,
    },
    /// A cached file cannot be read or does not verify. It might have revoked something.
    #[error("could not use the certificate cache: {0}")]
    CacheRead(String),
    /// Something could not be kept for next time.
    #[error("could not write to the certificate cache: {0}")]
    CacheWrite(String),
    /// A bundle cannot be imported.
    #[error("{0}")]
    Bundle(String),
}

impl Error {
    pub(crate) fn reading(error: FileError) -> Self {
        Self::CacheRead(error.to_string())
    }

    pub(crate) fn writing(error: FileError) -> Self {
        Self::CacheWrite(error.to_string())
    }
}

/// Why one request failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Failure {
    #[error("cannot connect: {0}")]
    Unreachable(String),
    #[error("no answer in time")]
    Deadline,
    #[error("not found (HTTP 404)")]
    Unknown,
    #[error("the service asks for a pause of {} s (HTTP {status})", pause.as_secs())]
    Throttled { status: u16, pause: Duration },
    #[error("the service answered HTTP {0}")]
    Status(u16),
    #[error("{0}")]
    Broken(String),
    #[error("its answer is refused: {0}")]
    Refused(String),
    #[error("too many lookups; try again shortly")]
    Busy,
}

impl Failure {
    pub(crate) fn of(self, subject: Subject) -> Error {
        Error::Fetch { subject, cause: self.to_string() }
    }
}
