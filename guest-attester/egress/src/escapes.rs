//! Finding a credential in text that may escape any of its characters, as JSON, a URL or HTML does.

use std::ops::Range;

/// `\u0026#x2F;` is an entity that JSON has escaped in turn.
pub(crate) const MAX_ESCAPE_BYTES: usize = 12;
const MAX_BACKSLASHES: usize = 4;
/// Base 64 is often wrapped.
const LINE_BREAKS: [&[u8]; 4] = [b"\r\n", b"\n", br"\r\n", br"\n"];
const ENTITIES: [(&[u8], u8); 8] = [
    (b"amp;", b'&'),
    (b"apos;", b'\''),
    (b"equals;", b'='),
    (b"gt;", b'>'),
    (b"lt;", b'<'),
    (b"plus;", b'+'),
    (b"quot;", b'"'),
    (b"sol;", b'/'),
];

/// The ranges of `text` that hold `needle`, plain or escaped.
pub(crate) fn find_all<'a>(text: &'a [u8], needle: &'a [u8]) -> impl Iterator<Item = Range<usize>> {
    let plain = memchr::memmem::find_iter(text, needle).map(|at| at..at + needle.len());
    let starts = memchr::memchr_iter(needle.first().copied().unwrap_or_default(), text)
        .chain(memchr::memchr3_iter(b'\\', b'%', b'&', text));
    plain.chain(starts.filter_map(|start| {
        let step = |at: usize, wanted: &u8| match unescaped(&text[at..]) {
            Some((byte, length)) if byte == *wanted => Some(at + length),
            _ => (text.get(at) == Some(wanted)).then_some(at + 1),
        };
        let end = needle.iter().try_fold(start, |at, wanted| {
            let wrapped = || LINE_BREAKS.iter().find(|it| at > start && text[at..].starts_with(it));
            step(at, wanted).or_else(|| step(at + wrapped()?.len(), wanted))
        });
        end.map(|end| start..end)
    }))
}

fn number(digits: &[u8], radix: u32) -> Option<u8> {
    u8::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}

/// The byte for which an escape at the start of `text` stands, and the escape's length.
fn unescaped(text: &[u8]) -> Option<(u8, usize)> {
    let text = &text[..text.len().min(MAX_ESCAPE_BYTES)];
    let entity = |at: usize| {
        let (byte, length) = entity(text.get(at..)?)?;
        Some((byte, at + length))
    };
    let hex =
        |at: usize, digits: usize| Some((number(text.get(at..at + digits)?, 16)?, at + digits));
    match text.first()? {
        b'%' => text.starts_with(b"%25").then(|| hex(3, 2)).flatten().or_else(|| hex(1, 2)),
        b'&' => entity(1),
        b'\\' => {
            // JSON within JSON doubles them.
            let count =
                text.iter().take(MAX_BACKSLASHES).take_while(|byte| **byte == b'\\').count();
            match text.get(count) {
                Some(b'u') if hex(count + 1, 4) == Some((b'&', count + 5)) => {
                    entity(count + 5).or(hex(count + 1, 4))
                }
                Some(b'u') => hex(count + 1, 4),
                Some(b'x') => hex(count + 1, 2),
                Some(&byte @ (b'/' | b'"' | b'\'')) => Some((byte, count + 1)),
                _ => Some((b'\\', count)),
            }
        }
        _ => None,
    }
}

/// `text` follows an ampersand.
fn entity(text: &[u8]) -> Option<(u8, usize)> {
    let length = text.iter().position(|byte| *byte == b';')? + 1;
    let byte = match &text[..length - 1] {
        [b'#', b'x' | b'X', digits @ ..] => number(digits, 16),
        [b'#', digits @ ..] => number(digits, 10),
        _ => ENTITIES.iter().find(|(name, _)| *name == &text[..length]).map(|(_, byte)| *byte),
    };
    Some((byte?, length))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn spell(byte: u8, style: u8) -> String {
        match style {
            0 => format!("\\u{byte:04x}"),
            1 => format!("\\\\u{byte:04X}"),
            2 => format!("%{byte:02X}"),
            3 => format!("%25{byte:02x}"),
            4 => format!("&#{byte};"),
            5 => format!("\\u0026#x{byte:X};"),
            6 if byte == b'/' => "\\/".to_owned(),
            _ => char::from(byte).into(),
        }
    }

    #[test]
    fn a_wrapped_line_hides_nothing() {
        for text in ["ab\ncd", "a\r\nbcd", r"abc\nd"] {
            assert_eq!(find_all(text.as_bytes(), b"abcd").next(), Some(0..text.len()));
        }
    }

    proptest! {
            #[test]
            fn any_mix_of_escapes_is_found_whole_and_a_shorter_text_is_not(
                key in "k[a-z0-9/+=]{7,20}", styles in prop::collection::vec(0..9_u8, 21),
            ) {
                let pieces: Vec<_> = key.bytes().zip(styles).map(|(byte, style)| spell(byte, style)).collect();
    let whole = format!("<{}>", pieces.concat());
    let cut = pieces[..pieces.len() - 1].concat();
                prop_assert!(find_all(whole.as_bytes(), key.as_bytes()).any(|it| it == (1..whole.len() - 1)));
                prop_assert_eq!(find_all(cut.as_bytes(), key.as_bytes()).count(), 0);
            }

            #[test]
            fn no_range_lies_outside_the_text(text in r"[\\%&#;ux0-9a]{0,40}", key in r"[\\%&a]{1,4}") {
                prop_assert!(find_all(text.as_bytes(), key.as_bytes()).all(|it| it.end <= text.len()));
            }
        }
}
