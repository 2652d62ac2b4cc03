//! `sealroom audit report`: one page that loads nothing and runs nothing.

mod chart;
mod html;

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;

use sealroom_audit::Row;
use sealroom_util::{Timestamp, file};
use serde_json::json;

use self::chart::Chart;
use self::html::{Html, element, table, text};
use super::checked::{Audit, Checked, OWNER_ASSERTS};
use super::query::{self, Filter};
use crate::output::{Output, evidence};

const MAX_EVENTS: usize = 2000;
const MAX_RELEASE_GROUPS: usize = 2000;
const HEAD: &str = concat!(
    "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n",
    "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n",
    "<meta name=viewport content=\"width=device-width, initial-scale=1\">\n<style>\n",
    include_str!("style.css"),
    "</style>\n"
);

/// Workload, secret, version, client and launch digest.
type ReleaseGroup = (String, String, u32, String, String);

#[derive(Default)]
struct Page {
    chart: Chart,
    /// The latest `MAX_EVENTS` records.
    events: VecDeque<Row>,
    /// How many records the timeline would list without that limit.
    listable: usize,
    /// For each group: the number of releases, and the times of the first and the last.
    release_groups: BTreeMap<ReleaseGroup, (u64, Timestamp, Timestamp)>,
    omitted_releases: u64,
}

pub(super) fn run(
    audit: &Audit,
    filter: &Filter,
    out: &Path,
    output: Output,
) -> anyhow::Result<()> {
    let mut page = Page::default();
    let checked = audit.check(|row| {
        if filter.matches(row) {
            page.add(row);
        }
        Ok(())
    })?;
    file::write_public(
        out,
        format!("{HEAD}{}\n", page.render(audit, &checked, filter)).as_bytes(),
    )?;
    let simulated = audit.trust.anchor().non_confidential;
    let message = format!(
        "Wrote {}, on {}.\n{}",
        out.display(),
        evidence(simulated),
        checked.notes().join("\n")
    );
    output.done(&json!({ "file": out, "simulated": simulated, "evidence_kind": audit.trust.evidence_kind(), "summary": checked.summary, "notes": checked.notes() }), message)
}

impl Page {
    fn add(&mut self, row: &Row) {
        self.chart.add(row);
        for released in row.secrets.iter().filter(|_| row.is_release()) {
            let key = (
                query::text(&row.workload),
                released.secret.to_string(),
                released.version,
                query::text(&row.client),
                query::text(&row.measurement),
            );
            if self.release_groups.len() >= MAX_RELEASE_GROUPS
                && !self.release_groups.contains_key(&key)
            {
                self.omitted_releases += 1;
                continue;
            }
            let (count, first, last) =
                self.release_groups.entry(key).or_insert((0, row.at, row.at));
            *count += 1;
            *first = row.at.min(*first);
            *last = row.at.max(*last);
        }
        // Renewals (each guest's periodic re-attestations) would crowd out all else.
        if row.event != "renewed" || !row.policy_refuses.is_empty() {
            self.listable += 1;
            self.events.push_back(row.clone());
            self.events.drain(..self.events.len().saturating_sub(MAX_EVENTS));
        }
    }

    fn render(&self, audit: &Audit, checked: &Checked, filter: &Filter) -> Html {
        let anchor = audit.trust.anchor();
        let summary = &checked.summary;
        let filter = filter.describe();
        let title = format!(
            "Audit log of {}{}",
            anchor.domain,
            if anchor.non_confidential { " (simulated)" } else { "" }
        );
        let (class, verdict) = match summary.policy_refusals {
            0 => (
                "good",
                "Genuine. Every byte was checked, and each appraisal and claim was repeated with the same result.",
            ),
            _ => ("bad", "Genuine, but your policy would have refused some of what was granted."),
        };
        let figure = |(count, what): (u64, &str)| {
            element("div", "", [element("b", "", text(count)), text(what)])
        };
        let figures = [
            (summary.records, "records"),
            (summary.claims, "claims"),
            (summary.releases, "releases of secrets"),
            (summary.refusals, "refusals"),
        ];
        let basis = |(who, what): (&str, &str)| {
            element(
                "div",
                "",
                [element("h3", "", text(who)), element("p", "", text(format_args!("…{what}.")))],
            )
        };
        let warning = format!("This log rests on {}.", evidence(true));
        let parts = [
            element("title", "", text(&title)),
            element("h1", "", text(&title)),
            anchor
                .non_confidential
                .then(|| element("p", "banner warn", text(warning)))
                .into_iter()
                .collect(),
            element(
                "div",
                "banner",
                [
                    element("p", class, text(verdict)),
                    element(
                        "ul",
                        "",
                        checked.notes().iter().map(|note| element("li", "", text(note))),
                    ),
                ],
            ),
            element("div", "figures", figures.map(figure)),
            element(
                "div",
                "basis",
                [
                    ("AMD's signature proves", audit.amd_proves()),
                    ("The owner asserts", OWNER_ASSERTS),
                ]
                .map(basis),
            ),
            (!filter.is_empty())
                .then(|| {
                    element(
                        "p",
                        "banner",
                        text(format_args!("Below, only records with: {filter}.")),
                    )
                })
                .into_iter()
                .collect(),
            element("h2", "", text("Who got which secret, running what")),
            self.release_groups(),
            element("h2", "", text("Timeline")),
            self.chart.render(),
            self.timeline(),
            element("h2", "", text("Checkpoint")),
            element(
                "pre",
                "",
                summary.checkpoint.to_string().lines().map(|line| element("div", "", text(line))),
            ),
        ];
        parts.into_iter().collect()
    }

    fn release_groups(&self) -> Html {
        if self.release_groups.is_empty() {
            return element("p", "", text("No secret was released."));
        }
        let rows = self.release_groups.iter().map(
            |((workload, secret, version, client, digest), (count, first, last))| {
                let cells = [
                    text(format_args!("{secret} v{version}")),
                    text(workload),
                    text(client),
                    element("code", "", text(digest)),
                    text(count),
                    time(first),
                    time(last),
                ];
                ("", cells)
            },
        );
        let omitted = (self.omitted_releases > 0).then(|| {
            element(
                "p",
                "note",
                text(format_args!(
                    "{} more releases are left out. Narrow the report with a filter.",
                    self.omitted_releases
                )),
            )
        });
        [table(
            ["Secret", "Workload", "Client", "Launch digest", "Releases", "First", "Last"],
            rows,
        )]
        .into_iter()
        .chain(omitted)
        .collect()
    }

    fn timeline(&self) -> Html {
        let rows = self.events.iter().map(|row| {
            let policy = (!row.policy_refuses.is_empty())
                .then(|| format!("your policy refuses: {}", row.policy_refuses.join(", ")));
            let detail = [query::secrets(row), row.detail.clone()]
                .into_iter()
                .chain(policy)
                .filter(|part| !part.is_empty());
            let sandbox =
                element("code", "", text(format_args!("{:.12}", query::text(&row.sandbox))));
            let event = element("span", "event", text(row.event.replace('_', " ")));
            let cells = [
                text(row.index),
                time(&row.at),
                event,
                text(query::text(&row.workload)),
                sandbox,
                text(query::text(&row.client)),
                text(detail.collect::<Vec<_>>().join("; ")),
            ];
            (chart::KINDS[chart::kind(row)].0, cells)
        });
        let note = format!(
            "The latest {} of {} records, without renewals. Times are UTC, by the verifier's clock.",
            self.events.len(),
            self.listable
        );
        [
            element("p", "note", text(note)),
            table(["Record", "Time", "Event", "Workload", "Sandbox", "Client", "Detail"], rows),
        ]
        .into_iter()
        .collect()
    }
}

fn time(at: &Timestamp) -> Html {
    element("time", "", text(at.to_string().replace('T', " ").trim_end_matches('Z')))
}
