//! Points in time.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

/// 9999-12-31T23:59:59Z, the last second that RFC 3339 and X.509 can write.
const LAST_SECOND: u64 = 253_402_300_799;

/// A whole second between the years 1970 and 9999. Its text form is RFC 3339 in UTC.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(u64);

/// Why a value is not a [`Timestamp`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TimestampError {
    /// The text is not a date.
    #[error("expected a time like 2030-01-31T12:00:00Z or a date like 2030-01-31, found {0:?}")]
    Syntax(String),
    /// The time lies outside the supported years.
    #[error("expected a time between the years 1970 and 9999")]
    Range,
}

impl Timestamp {
    /// The start of 1970.
    pub const EPOCH: Self = Self(0);

    /// This machine's clock. Guests must not rely on it: the host owns their clock.
    pub fn now() -> Self {
        Self::EPOCH.plus(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
    }

    /// Converts from seconds since 1970.
    pub fn from_unix(seconds: i64) -> Result<Self, TimestampError> {
        u64::try_from(seconds)
            .ok()
            .filter(|seconds| *seconds <= LAST_SECOND)
            .map(Self)
            .ok_or(TimestampError::Range)
    }

    /// Seconds since 1970.
    pub fn unix(self) -> i64 {
        self.0.cast_signed()
    }

    /// A later time, at most the last one.
    #[must_use]
    pub fn plus(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_secs()).min(LAST_SECOND))
    }

    /// An earlier time, at least [`Self::EPOCH`].
    #[must_use]
    pub fn minus(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_secs()))
    }

    /// The time that passed since `earlier`, or zero if that lies ahead.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_secs(self.0.saturating_sub(earlier.0))
    }
}

impl From<Timestamp> for OffsetDateTime {
    fn from(timestamp: Timestamp) -> Self {
        Self::UNIX_EPOCH + Duration::from_secs(timestamp.0)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = OffsetDateTime::from(*self).format(&Rfc3339);
        f.pad(&text.map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Timestamp {
    type Err = TimestampError;

    /// Reads RFC 3339, or a bare date as its first second in UTC.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let time = OffsetDateTime::parse(text, &Rfc3339)
            .or_else(|_| OffsetDateTime::parse(&format!("{text}T00:00:00Z"), &Rfc3339))
            .map_err(|_| TimestampError::Syntax(text.chars().take(64).collect()))?;
        Self::from_unix(time.unix_timestamp())
    }
}

crate::serde_as_text!(Timestamp);
