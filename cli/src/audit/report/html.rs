//! Markup. Text gets into it only through [`text`], and everything else is a constant or a number.

use std::fmt::{self, Display};

use sealroom_util::Printable;

pub(super) struct Html(String);

pub(super) fn text(value: impl Display) -> Html {
    let shown = Printable(&value.to_string()).to_string();
    Html(shown.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}

pub(super) fn element(
    tag: &'static str,
    class: &'static str,
    content: impl IntoIterator<Item = Html>,
) -> Html {
    let class = if class.is_empty() { String::new() } else { format!(" class=\"{class}\"") };
    Html(format!("<{tag}{class}>{}</{tag}>", content.into_iter().collect::<Html>()))
}

/// A part of a chart's column.
pub(super) fn bar(class: &'static str, percent: f64) -> Html {
    Html(format!("<i class=\"{class}\" style=\"height:{percent:.2}%\"></i>"))
}

/// Each row comes with its class.
pub(super) fn table<const N: usize>(
    head: [&str; N],
    rows: impl Iterator<Item = (&'static str, [Html; N])>,
) -> Html {
    let head =
        element("thead", "", element("tr", "", head.map(|name| element("th", "", text(name)))));
    let rows =
        rows.map(|(class, cells)| element("tr", class, cells.map(|cell| element("td", "", cell))));
    element("div", "scroll", element("table", "", [head, element("tbody", "", rows)]))
}

impl IntoIterator for Html {
    type Item = Self;
    type IntoIter = std::iter::Once<Self>;

    fn into_iter(self) -> Self::IntoIter {
        std::iter::once(self)
    }
}

impl FromIterator<Self> for Html {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

impl Display for Html {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
