//! Why a log, a checkpoint or an inclusion proof is rejected.

use std::fmt::Display;
use std::io;

use sealroom_util::Printable;

/// Why a check failed. Its text is safe to show on a terminal.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input, or a temporary file, cannot be read or written.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The input is some other kind of file.
    #[error("expected {0}")]
    Format(&'static str),
    /// The input is not what the owner signed, or contradicts what the owner signed before.
    #[error("{}", Printable(.0))]
    NotGenuine(String),
    /// The owner signed a record that breaks the rules.
    #[error("record {index} breaks the rules: {}", Printable(.cause))]
    Wrong {
        /// The record's index in the log.
        index: u64,
        /// The rule.
        cause: String,
    },
    /// A later version of Sealroom wrote the input.
    #[error("{}; a newer sealroom may be able to check it", Printable(.0))]
    TooNew(String),
    /// A key could not be made, read or used.
    #[error("cannot use the key: expected {0}")]
    Key(&'static str),
}

pub(crate) fn not_genuine(cause: impl Display) -> Error {
    Error::NotGenuine(cause.to_string())
}
