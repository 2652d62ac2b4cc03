//! Results go to standard output, and messages to standard error.

use std::fmt::Display;
use std::io::{self, Write};

use sealroom_util::Printable;
use serde::Serialize;

use crate::colour::{BAD, DOUBTFUL, paint_note};

#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub(crate) json: bool,
}

impl Output {
    /// Prints `value` as JSON, or else `text`.
    pub(crate) fn report(self, value: &impl Serialize, text: impl Display) -> anyhow::Result<()> {
        let text = if self.json {
            escape_for_terminal(&serde_json::to_string_pretty(value)?)
        } else {
            text.to_string()
        };
        Ok(writeln!(io::stdout(), "{}", text.trim_end())?)
    }

    /// Like [`Self::report`] but on one line, for a command that keeps running.
    #[cfg(feature = "sandboxes")]
    pub(crate) fn line(self, value: &impl Serialize, text: impl Display) -> anyhow::Result<()> {
        let text = if self.json {
            escape_for_terminal(&serde_json::to_string(value)?)
        } else {
            text.to_string()
        };
        Ok(writeln!(io::stdout(), "{text}")?)
    }

    /// Reports a change. Without `--json` it has no result, only a message.
    pub(crate) fn done(self, value: &impl Serialize, message: impl Display) -> anyhow::Result<()> {
        if self.json {
            return self.report(value, "");
        }
        note(message);
        Ok(())
    }
}

/// Escapes the terminal control characters that JSON encoding leaves as they are. The value is
/// unchanged.
pub(crate) fn escape_for_terminal(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if c != '\n' && Printable::escapes(c) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

pub(crate) fn note(message: impl Display) {
    // There is nowhere left to report that this failed.
    drop(writeln!(io::stderr(), "{message}"));
}

pub(crate) fn warn(message: impl Display) {
    note(format_args!("{} {message}", paint_note(DOUBTFUL, "warning:")));
}

pub(crate) fn error(message: impl Display) {
    note(format_args!("{} {message}", paint_note(BAD, "error:")));
}

/// How outputs name the kind of evidence that they rest on.
pub(crate) fn evidence(simulated: bool) -> &'static str {
    if simulated {
        "simulated evidence, which gives no confidentiality"
    } else {
        "AMD SEV-SNP evidence"
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn json_says_the_same_and_steers_no_terminal() {
        let value = serde_json::json!({ "\u{9b}2J": ["é\u{202e}\n\u{1b}\\\u{7f}"] });
        let text = super::escape_for_terminal(&format!("{value:#}"));
        assert!(!text.contains(['\u{9b}', '\u{202e}', '\u{1b}', '\u{7f}']) && text.contains('é'));
        assert_eq!(text.parse::<serde_json::Value>().unwrap(), value);
    }
}
