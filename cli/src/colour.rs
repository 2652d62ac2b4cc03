//! Colour for terminals. `NO_COLOR`, `CLICOLOR_FORCE` and `TERM=dumb` are obeyed.

use std::fmt::Display;
use std::io;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};

pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();

/// Colours text for standard output.
pub(crate) fn paint(style: Style, text: impl Display) -> String {
    painted(AutoStream::choice(&io::stdout()), style, text)
}

/// Colours text for standard error.
pub(crate) fn paint_note(style: Style, text: impl Display) -> String {
    painted(AutoStream::choice(&io::stderr()), style, text)
}

fn painted(choice: ColorChoice, style: Style, text: impl Display) -> String {
    if choice == ColorChoice::Never { text.to_string() } else { format!("{style}{text}{style:#}") }
}
