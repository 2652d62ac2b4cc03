//! Peels the encodings off a file.

use std::fmt;
use std::io::Read;

use flate2::read::MultiGzDecoder;
use sealroom_appraisal::{Endorsements, Report};

use crate::{Cause, Contents, Error, MAX_BYTES, MAX_DEPTH, binary, json, text};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// An encoding around other content.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layer {
    /// RFC 1952.
    Gzip,
    /// Hex digits.
    Hex,
    /// Either alphabet of RFC 4648.
    Base64,
    /// A string, a list of bytes or a report's fields, somewhere in a JSON document.
    Json,
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Gzip => "gzip",
            Self::Hex => "hex",
            Self::Base64 => "base64",
            Self::Json => "JSON",
        })
    }
}

/// Decodes one file, and counts its nesting depth and unpacked bytes against the limits.
#[derive(Default)]
pub(crate) struct Reader {
    depth: usize,
    unpacked: usize,
}

impl Reader {
    pub(crate) fn read(&mut self, bytes: &[u8]) -> Result<Contents, Error> {
        if bytes.starts_with(&GZIP_MAGIC) {
            let inner = self.gunzip(bytes)?;
            return self.inside(Layer::Gzip, |reader| reader.read(&inner));
        }
        if let Some(text) = text::decode(bytes) {
            return self.read_text(text.trim());
        }
        match binary::read(bytes)? {
            Some(contents) => Ok(contents),
            // Its version is unknown, and the error gives the number.
            None if bytes.len() == Report::LEN => {
                Ok(Contents::Evidence(Report::parse(bytes)?.into()))
            }
            None => {
                Err(Cause::unrecognised(format!("{} bytes of other binary data", bytes.len()))
                    .into())
            }
        }
    }

    fn read_text(&mut self, text: &str) -> Result<Contents, Error> {
        if text.is_empty() {
            return Err(Cause::unrecognised("nothing").into());
        }
        if let Some(document) = json::parse(text)? {
            let found = self.inside(Layer::Json, |reader| json::search(&document, reader))?;
            return Ok(found.ok_or_else(|| Cause::unrecognised("JSON that holds none"))?);
        }
        if ["-----BEGIN CERTIFICATE-", "-----BEGIN X509 CRL-"].iter().any(|tag| text.contains(tag))
        {
            let mut endorsements = Endorsements::default();
            endorsements.add_der_or_pem(text.as_bytes())?;
            return Ok(Contents::Endorsements(endorsements));
        }
        match text::unwrap(text)? {
            Some((layer, inner)) => self.inside(layer, |reader| reader.read(&inner)),
            None => {
                Err(Cause::unrecognised("text that is not one in hex, base64, PEM or JSON").into())
            }
        }
    }

    fn inside<T>(
        &mut self,
        layer: Layer,
        read: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if self.depth == MAX_DEPTH {
            return Err(Cause::TooDeep.into());
        }
        self.depth += 1;
        let outcome = read(self);
        self.depth -= 1;
        outcome.map_err(|error| error.within(layer))
    }

    /// All the gzip in a file shares one allowance, or a document could hold thousands of
    /// decompression bombs.
    fn gunzip(&mut self, bytes: &[u8]) -> Result<Vec<u8>, Cause> {
        let allowance = (MAX_BYTES + 1).saturating_sub(self.unpacked);
        let mut inner = Vec::new();
        let outcome = MultiGzDecoder::new(bytes).take(allowance as u64).read_to_end(&mut inner);
        self.unpacked += inner.len();
        match outcome {
            _ if self.unpacked > MAX_BYTES => Err(Cause::UnpacksTooLarge),
            Ok(_) => Ok(inner),
            Err(fault) => Err(Cause::damaged(Layer::Gzip, fault)),
        }
    }
}
