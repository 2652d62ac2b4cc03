//! Hex and base64, as tools print them and people paste them.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use crate::{Cause, Layer};

/// No report or certificate is shorter in any encoding. A digest or a nonce in hex is.
pub(crate) const MIN_ENCODED_LEN: usize = 160;
/// Prose is mostly letters too, but its words are shorter.
const MIN_BASE64_RUN: usize = 16;
/// What Windows tools and C strings leave at the end.
const END_MARKS: [char; 2] = ['\0', '\x1a'];

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// `None` for binary data.
pub(crate) fn decode(bytes: &[u8]) -> Option<String> {
    let is_unmarked_utf16 =
        |high| bytes.len() > 1 && bytes.chunks(2).all(|unit| unit.get(high) == Some(&0));
    let mark: &[u8] = match (is_unmarked_utf16(1), is_unmarked_utf16(0)) {
        (true, false) => &[0xff, 0xfe],
        (false, true) => &[0xfe, 0xff],
        _ => &[],
    };
    let decoded = sealroom_util::text::decode(&[mark, bytes].concat()).ok()?;
    let text = decoded.strip_suffix(END_MARKS).unwrap_or(&decoded);
    if text.chars().any(|c| c.is_control() && !c.is_whitespace()) {
        return None;
    }
    // Joined files keep their byte order marks, and web pages add zero-width spaces.
    let text = text.replace(['\u{feff}', '\u{200b}'], "");
    Some(text.lines().filter(|line| !is_remark(line)).collect::<Vec<_>>().join("\n"))
}

/// A comment, or a Markdown fence. A line of base64 can start with `//`, but has no space after it.
fn is_remark(line: &str) -> bool {
    ["#", "// ", "```"].iter().any(|mark| line.trim_start().starts_with(mark))
}

/// Decodes hex or base64. Text that is nearly one of them is damaged, and other text is `None`.
pub(crate) fn unwrap(text: &str) -> Result<Option<(Layer, Vec<u8>)>, Cause> {
    let digits = hex_digits(text);
    // Zeros are `A` in base64, a hex digit. Only the decimal digits tell the two apart.
    let has_decimals = digits.chars().filter(char::is_ascii_digit).count() * 3 >= digits.len();
    if has_decimals && is_nearly_all(&digits, Layer::Hex, |c| c.is_ascii_hexdigit())? {
        let odd = |_| Cause::damaged(Layer::Hex, format!("{} digits, an odd number", digits.len()));
        return Ok(Some((Layer::Hex, hex::decode(&digits).map_err(odd)?)));
    }
    let runs: Vec<&str> = text.split_whitespace().collect();
    let symbols = runs.concat().replace('-', "+").replace('_', "/");
    let is_symbol = |c: char| c.is_ascii_alphanumeric() || "+/=".contains(c);
    if symbols.len() >= runs.len() * MIN_BASE64_RUN
        && is_nearly_all(&symbols, Layer::Base64, is_symbol)?
    {
        let bytes =
            BASE64.decode(&symbols).map_err(|fault| Cause::damaged(Layer::Base64, fault))?;
        return Ok(Some((Layer::Base64, bytes)));
    }
    Ok(None)
}

fn hex_digits(text: &str) -> String {
    let mut digits = String::with_capacity(text.len());
    for word in text.split(|c: char| c.is_whitespace() || ",:-\\".contains(c)) {
        let bare = ["0x", "0X", "x"].iter().find_map(|prefix| word.strip_prefix(prefix));
        if bare.is_some_and(|bare| bare.len() == 1) {
            digits.push('0');
        }
        digits.push_str(bare.unwrap_or(word));
    }
    digits
}

/// Whether `text` is all in the alphabet. If up to 2% is not, the error names the first stray
/// character.
fn is_nearly_all(text: &str, layer: Layer, belongs: impl Fn(char) -> bool) -> Result<bool, Cause> {
    let strays = || text.chars().filter(|c| !belongs(*c));
    if text.len() < MIN_ENCODED_LEN || strays().count() * 50 > text.len() {
        return Ok(false);
    }
    strays()
        .next()
        .map_or(Ok(true), |stray| Err(Cause::damaged(layer, format!("it holds {stray:?}"))))
}
