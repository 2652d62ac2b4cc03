//! Columns of text.

use sealroom_util::Printable;

pub(crate) fn table<const N: usize>(
    head: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let cells = |row: [String; N]| row.map(|cell| Printable(&cell).to_string());
    let rows: Vec<_> = [head.map(str::to_owned)].into_iter().chain(rows).map(cells).collect();
    let widths: [_; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let padded: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        padded.trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
