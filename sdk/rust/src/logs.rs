//! A guest's diagnostic log.

use std::fmt;

use sealroom_proto::v1;
use sealroom_util::{Printable, Timestamp};

use crate::link::call;
use crate::records::time;
use crate::{Error, Party, Sandbox};

/// One event in a guest.
#[derive(Debug, Clone, serde::Serialize)]
#[non_exhaustive]
pub struct LogLine {
    /// When it happened, by the guest's clock.
    pub time: Timestamp,
    /// `attester` (the guest's first process) or `proxy` (which handles its network traffic).
    pub source: String,
    /// What happened.
    pub message: String,
}

impl fmt::Display for LogLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}: {}", self.time, Printable(&self.source), Printable(&self.message))
    }
}

impl Sandbox {
    /// The last 1,000 lines of the guest's own log, oldest first. It holds no output of the workload.
    pub async fn logs(&self) -> Result<Vec<LogLine>, Error> {
        let answer = call(Party::Sandbox, self.guest().get_logs(v1::GetLogsRequest {})).await?;
        let parse = |line: v1::LogLine| {
            Ok(LogLine { time: time(line.time)?, source: line.source, message: line.message })
        };
        answer.lines.into_iter().map(parse).collect()
    }
}
