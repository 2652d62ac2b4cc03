//! Packing the parts of a folder into the messages of one call.

use std::io;

use prost::Message;

use crate::FILE_CHUNK_BYTES;
use crate::v1::folder_part::Part;
use crate::v1::{FolderPart, FolderParts};

/// Collects parts, so that many small files share one message.
pub struct FolderBatches<F> {
    parts: Vec<FolderPart>,
    bytes: usize,
    send: F,
}

impl<F: FnMut(FolderParts) -> io::Result<()>> FolderBatches<F> {
    /// `send` gets each message once it is full.
    pub fn new(send: F) -> Self {
        Self { parts: Vec::new(), bytes: 0, send }
    }

    /// Adds the next part.
    pub fn push(&mut self, part: Part) -> io::Result<()> {
        let part = FolderPart { part: Some(part) };
        self.bytes += part.encoded_len();
        self.parts.push(part);
        if self.bytes >= FILE_CHUNK_BYTES { self.flush() } else { Ok(()) }
    }

    /// Sends the parts that are left.
    pub fn flush(&mut self) -> io::Result<()> {
        self.bytes = 0;
        (self.send)(FolderParts { path: String::new(), parts: std::mem::take(&mut self.parts) })
    }
}
