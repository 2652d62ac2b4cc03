//! An export is JSON Lines: a header with the checkpoint, then every record byte for byte. Each
//! attachment comes once, just before the first record that names its SHA-256.
//!
//! An attachment is a certificate, CRL, policy or signed list of image digests that records share.

use std::io::{BufRead, Read};

use sealroom_identity::Anchor;

use crate::error::not_genuine;
use crate::record::Bytes;
use crate::{Checkpoint, Error};

/// The longest line. The largest attachment is 3 MiB of reference values.
pub const MAX_LINE_BYTES: usize = 8 << 20;
const FORMAT: &str = "sealroom-audit-export";
const VERSION: u64 = 1;
const ATTACHMENT: (&str, &str) = (r#"{"attachment":""#, r#""}"#);

/// The first line, without its end.
pub fn header(checkpoint: &Checkpoint) -> String {
    let mut note = checkpoint.note.clone();
    // No reader could check a cosignature here, and no byte may go unchecked.
    note.signatures.truncate(2);
    serde_json::json!({ "format": FORMAT, "version": VERSION, "checkpoint": note.to_string() })
        .to_string()
}

/// The line of an attachment, without its end.
pub fn attachment(content: Vec<u8>) -> String {
    format!("{}{}{}", ATTACHMENT.0, Bytes(content), ATTACHMENT.1)
}

/// The checkpoint at the head of an export. The records are not read.
pub fn checkpoint(export: impl BufRead, anchor: &Anchor) -> Result<Checkpoint, Error> {
    Reader::open(export, anchor).map(|(_, checkpoint)| checkpoint)
}

pub(crate) enum Line<'a> {
    Attachment(Vec<u8>),
    Record(&'a [u8]),
}

pub(crate) struct Reader<R> {
    input: R,
    line: Vec<u8>,
}

impl<R: BufRead> Reader<R> {
    pub(crate) fn open(input: R, anchor: &Anchor) -> Result<(Self, Checkpoint), Error> {
        let mut reader = Self { input, line: Vec::new() };
        let other_file =
            || Error::Format("an audit export in UTF-8, as `sealroom audit export` writes it");
        reader
            .advance()
            .map_err(|error| if matches!(error, Error::Io(_)) { error } else { other_file() })?;
        let fields: serde_json::Value =
            serde_json::from_slice(&reader.line).map_err(|_| other_file())?;
        if fields["format"] != FORMAT {
            return Err(other_file());
        }
        if let Some(version) = fields["version"].as_u64().filter(|version| *version > VERSION) {
            return Err(Error::TooNew(format!(
                "expected an export of version {VERSION}, found {version}"
            )));
        }
        let changed = || not_genuine("the export's header was changed");
        let checkpoint = match Checkpoint::open(
            fields["checkpoint"].as_str().unwrap_or_default().as_bytes(),
            anchor,
        ) {
            Err(Error::Format(_)) => Err(changed()),
            checkpoint => checkpoint,
        }?;
        if header(&checkpoint).as_bytes() != reader.line {
            return Err(changed());
        }
        Ok((reader, checkpoint))
    }

    pub(crate) fn next(&mut self) -> Result<Option<Line<'_>>, Error> {
        if !self.advance()? {
            return Ok(None);
        }
        let Some(rest) = self.line.strip_prefix(ATTACHMENT.0.as_bytes()) else {
            return Ok(Some(Line::Record(&self.line)));
        };
        let content = str::from_utf8(rest)
            .ok()
            .and_then(|rest| rest.strip_suffix(ATTACHMENT.1)?.parse().ok());
        let Bytes(content) = content.ok_or_else(|| not_genuine("an attachment was changed"))?;
        Ok(Some(Line::Attachment(content)))
    }

    /// Reads the next line that is not blank. A byte order mark and CRLF line ends are ignored.
    fn advance(&mut self) -> Result<bool, Error> {
        let is_first = self.line.is_empty();
        loop {
            self.line.clear();
            if self
                .input
                .by_ref()
                .take(MAX_LINE_BYTES as u64 + 1)
                .read_until(b'\n', &mut self.line)?
                == 0
            {
                return Ok(false);
            }
            if self.line.len() > MAX_LINE_BYTES {
                return Err(not_genuine(format_args!(
                    "expected lines of at most {MAX_LINE_BYTES} bytes"
                )));
            }
            if self.line.pop_if(|last| *last == b'\n').is_some() {
                self.line.pop_if(|last| *last == b'\r');
            }
            if is_first && self.line.starts_with(b"\xef\xbb\xbf") {
                self.line.drain(..3);
            }
            if !self.line.is_empty() {
                return Ok(true);
            }
        }
    }
}
