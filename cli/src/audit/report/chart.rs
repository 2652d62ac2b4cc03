//! Records over time, in columns that widen as the log grows.

use std::collections::BTreeMap;

use sealroom_audit::Row;
use sealroom_util::Timestamp;

use super::html::{Html, bar, element, text};
use super::time;

const MAX_COLUMNS: i64 = 96;
/// The CSS class and the legend's name for each kind of record.
pub(super) const KINDS: [(&str, &str); 3] =
    [("other", "other"), ("release", "releases"), ("refusal", "refusals")];

pub(super) fn kind(row: &Row) -> usize {
    if row.is_refusal() || !row.policy_refuses.is_empty() { 2 } else { row.is_release().into() }
}

#[derive(Default)]
pub(super) struct Chart {
    /// A column is `1 << shift` seconds wide.
    shift: u32,
    columns: BTreeMap<i64, [u32; KINDS.len()]>,
    span: Option<(Timestamp, Timestamp)>,
}

impl Chart {
    pub(super) fn add(&mut self, row: &Row) {
        let (first, last) = self
            .span
            .map_or((row.at, row.at), |(first, last)| (first.min(row.at), last.max(row.at)));
        self.span = Some((first, last));
        self.columns.entry(row.at.unix() >> self.shift).or_default()[kind(row)] += 1;
        while (last.unix() >> self.shift) - (first.unix() >> self.shift) >= MAX_COLUMNS {
            self.shift += 1;
            for (column, counts) in std::mem::take(&mut self.columns) {
                let merged = self.columns.entry(column >> 1).or_default();
                merged.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
            }
        }
    }

    pub(super) fn render(&self) -> Html {
        let Some((first, last)) = self.span else {
            return element("p", "", text("No record matches."));
        };
        let tallest: u32 =
            self.columns.values().map(|counts| counts.iter().sum()).max().unwrap_or(1);
        let column = |index| {
            let counts = self
                .columns
                .get(&index)
                .into_iter()
                .flatten()
                .zip(KINDS)
                .filter(|(count, _)| **count > 0);
            element(
                "div",
                "",
                counts.map(|(count, (class, _))| {
                    bar(class, 100.0 * f64::from(*count) / f64::from(tallest))
                }),
            )
        };
        let legend = KINDS.map(|(class, name)| element("span", class, text(name)));
        let scale = text(format_args!(
            "A column is {} s wide, and the tallest has {tallest} records.",
            1_u64 << self.shift
        ));
        let parts = [
            element("div", "legend", legend.into_iter().chain(scale)),
            element(
                "div",
                "chart",
                (first.unix() >> self.shift..=last.unix() >> self.shift).map(column),
            ),
            element("div", "axis", [time(&first), time(&last)]),
        ];
        parts.into_iter().collect()
    }
}
