//! Files as ciphertext that an untrusted host keeps: the saved versions of a sandbox's `/workspace`, and a job's
//! results.
//!
//! ```text
//! head -> pages of the index -> pieces of content
//! ```
//!
//! The head is a version's root object. Pages and pieces are sealed (encrypted) one by one, and lie end to end
//! in objects called packs. A later version names the pieces that it shares with an earlier one.
//! `docs/formats.md` has the format.
#![forbid(unsafe_code)]

mod cipher;
mod format;
mod known;
mod reader;
#[cfg(test)]
#[cfg(feature = "tree")]
mod tests;
#[cfg(feature = "tree")]
pub mod tree;
mod writer;

use std::io;

pub use cipher::Key;
pub use format::{Entry, Kind, Owner, PIECE_BYTES, Piece};
pub use known::Known;
pub use reader::{Item, Reader, Source};
pub use writer::{Sink, Writer, Written};

fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

/// The names of the entries in a job's results.
pub mod results {
    /// The end of the entry command's output, at its own offset.
    pub const LOG: &str = "log";
    /// Starts the name of each output.
    pub const OUTPUT: &str = "out/";
    /// The receipt.
    pub const RECEIPT: &str = "receipt";
    /// In place of outputs and a receipt: why there are none.
    pub const FAILURE: &str = "failure";
}
