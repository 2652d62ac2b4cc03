//! Text as editors save it.

use serde::de::DeserializeOwned;

use crate::Printable;

/// Why bytes are not the wanted text.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TextError {
    /// The bytes are in no known encoding.
    #[error("expected UTF-8 text, or UTF-16 with a byte order mark")]
    Encoding,
    /// The text is not TOML, or not of the wanted shape.
    #[error("line {line}: {}", Printable(.message))]
    Toml {
        /// Where the fault starts, counted from 1.
        line: usize,
        /// What is wrong there.
        message: String,
    },
}

/// Decodes UTF-8, or UTF-16 with a byte order mark, into text with no mark and LF line ends.
pub fn decode(bytes: &[u8]) -> Result<String, TextError> {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => decode_utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => decode_utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    Ok(text.ok_or(TextError::Encoding)?.replace("\r\n", "\n").replace('\r', "\n"))
}

fn decode_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<String> {
    let (pairs, []) = bytes.as_chunks() else {
        return None;
    };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
}

/// Parses a TOML document, however it was saved.
pub fn parse_toml<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, TextError> {
    let text = decode(bytes)?;
    toml::from_str(&text).map_err(|error| {
        let start = error.span().map_or(0, |span| span.start);
        TextError::Toml {
            line: 1 + text.bytes().take(start).filter(|byte| *byte == b'\n').count(),
            message: error.message().trim().to_owned(),
        }
    })
}
