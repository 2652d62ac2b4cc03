//! Showing untrusted text.

use std::fmt::{self, Write};

/// Displays text from another party on one line, with control characters escaped.
#[derive(Debug, Clone, Copy)]
pub struct Printable<'a>(pub &'a str);

impl Printable<'_> {
    /// Whether a terminal or a log might interpret `c` instead of showing it.
    pub fn escapes(c: char) -> bool {
        c.is_control() || reorders_or_hides(c)
    }
}

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            if Self::escapes(c) { write!(f, "{}", c.escape_default()) } else { f.write_char(c) }
        })
    }
}

fn reorders_or_hides(c: char) -> bool {
    matches!(
        c,
        '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}'
    )
}
