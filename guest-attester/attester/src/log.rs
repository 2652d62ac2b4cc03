//! The guest's diagnostic log, which only the client that claimed (took ownership of) the sandbox can read.
//!
//! That client reads it even if the sandbox is locked or its output is redacted, so no line may hold a byte that
//! the workload chose.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Mutex;

use sealroom_proto::v1::LogLine;
use sealroom_util::Timestamp;

use crate::lock;

const MAX_LINES: usize = 1000;
pub(crate) const MAX_LINE_CHARS: usize = 400;

static LOG: Mutex<Log> = Mutex::new(Log(VecDeque::new()));

struct Log(VecDeque<LogLine>);

impl Log {
    fn push(&mut self, source: &str, message: &str) {
        let message: String = message.chars().take(MAX_LINE_CHARS).collect();
        // A retry each second must not push out every other line.
        if self.0.back().is_some_and(|last| last.source == source && last.message == message) {
            return;
        }
        if self.0.len() == MAX_LINES {
            self.0.pop_front();
        }
        self.0.push_back(LogLine {
            time: Timestamp::now().unix(),
            source: source.to_owned(),
            message,
        });
    }
}

pub(crate) fn write(message: impl Display) {
    write_as("attester", message);
}

pub(crate) fn write_as(source: &str, message: impl Display) {
    lock(&LOG).push(source, &message.to_string());
}

pub(crate) fn lines() -> Vec<LogLine> {
    lock(&LOG).0.iter().cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_the_latest_lines_short_and_without_repeats() {
        let mut log = Log(VecDeque::new());
        for number in 0..=2 * MAX_LINES + 1 {
            log.push("attester", &format!("{:<999}", number / 2));
        }
        assert_eq!(log.0.len(), MAX_LINES);
        assert_eq!(log.0[0].message, format!("{:<MAX_LINE_CHARS$}", 1));
    }
}
