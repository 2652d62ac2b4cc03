//! `sealroom audit query`.
//!
//! A grant is a recorded decision that allowed something, such as the release of a secret.

use std::io::{self, BufWriter, Seek, Write};

use sealroom_audit::Row;
use sealroom_sdk::{ClientName, SandboxId, SecretName, WorkloadName};
use sealroom_util::{Printable, Timestamp, TimestampError};

use super::checked::Audit;
use crate::output;

const COLUMNS: [&str; 12] = [
    "index",
    "at",
    "simulated",
    "event",
    "workload",
    "sandbox",
    "client",
    "secrets",
    "measurement",
    "chip_id",
    "detail",
    "policy_refuses",
];

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    /// One JSON object on each line
    Jsonl,
    /// CSV, escaped so that a spreadsheet runs no cell as a formula
    Csv,
}

#[derive(clap::Args)]
pub(crate) struct Filter {
    /// Only records that release or change this secret
    #[arg(long, value_name = "NAME")]
    secret: Option<SecretName>,
    /// Only records of this workload
    #[arg(long, value_name = "W")]
    workload: Option<WorkloadName>,
    /// Only records of this client and its sandboxes
    #[arg(long, value_name = "NAME")]
    client: Option<ClientName>,
    /// Only records of this sandbox
    #[arg(long, value_name = "ID")]
    sandbox: Option<SandboxId>,
    /// Only records from this time or date on, in UTC unless it names an offset
    #[arg(long, value_name = "TIME")]
    since: Option<Timestamp>,
    /// Only records up to this time, or to the end of this date
    #[arg(long, value_name = "TIME", value_parser = last_second)]
    until: Option<Timestamp>,
    /// Only the grants that --policy would refuse
    #[arg(long, requires = "policy")]
    refused: bool,
}

fn last_second(text: &str) -> Result<Timestamp, TimestampError> {
    format!("{}T23:59:59Z", text.trim()).parse().or_else(|_| text.parse())
}

impl Filter {
    pub(super) fn matches(&self, row: &Row) -> bool {
        fn fits<T: PartialEq>(wanted: &Option<T>, actual: &Option<T>) -> bool {
            wanted.is_none() || wanted == actual
        }
        self.secret.as_ref().is_none_or(|name| row.secrets.iter().any(|it| it.secret == *name))
            && fits(&self.workload, &row.workload)
            && fits(&self.client, &row.client)
            && fits(&self.sandbox, &row.sandbox)
            && self.since.is_none_or(|since| since <= row.at)
            && self.until.is_none_or(|until| row.at <= until)
            && !(self.refused && row.policy_refuses.is_empty())
    }

    /// The filter in words. Empty if it matches every record.
    pub(super) fn describe(&self) -> String {
        let parts = [
            ("secret", text(&self.secret)),
            ("workload", text(&self.workload)),
            ("client", text(&self.client)),
            ("sandbox", text(&self.sandbox)),
            ("since", text(&self.since)),
            ("until", text(&self.until)),
            ("refused by", text(&self.refused.then_some("your policy"))),
        ];
        let given = parts.iter().filter(|(_, value)| !value.is_empty());
        given.map(|(name, value)| format!("{name} {value}")).collect::<Vec<_>>().join(", ")
    }
}

pub(super) fn text(value: &Option<impl ToString>) -> String {
    value.as_ref().map(ToString::to_string).unwrap_or_default()
}

pub(super) fn secrets(row: &Row) -> String {
    row.secrets
        .iter()
        .map(|it| format!("{} v{}", it.secret, it.version))
        .collect::<Vec<_>>()
        .join(", ")
}

fn cells(row: &Row) -> [String; COLUMNS.len()] {
    [
        row.index.to_string(),
        row.at.to_string(),
        row.simulated.to_string(),
        row.event.to_owned(),
        text(&row.workload),
        text(&row.sandbox),
        text(&row.client),
        secrets(row),
        text(&row.measurement),
        text(&row.chip_id),
        row.detail.clone(),
        row.policy_refuses.join(", "),
    ]
    .map(|cell| escape_formulas(&cell))
}

/// A spreadsheet runs a cell that starts like a formula. Some also start a new cell at each
/// semicolon.
fn escape_formulas(cell: &str) -> String {
    let part = |part: &str| {
        let is_formula = part
            .trim_start_matches(|c: char| c.is_whitespace() || c == '"')
            .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        if is_formula { format!("'{part}") } else { part.to_owned() }
    };
    Printable(cell).to_string().split(';').map(part).collect::<Vec<_>>().join(";")
}

/// Nothing is printed until all of the export is known to be genuine.
pub(super) fn run(audit: &Audit, filter: &Filter, format: Format) -> anyhow::Result<()> {
    let mut buffer = tempfile::tempfile()?;
    let checked = match format {
        Format::Jsonl => {
            let mut out = BufWriter::new(&buffer);
            let mut write = |row: &Row| {
                writeln!(
                    out,
                    "{}",
                    crate::output::escape_for_terminal(&serde_json::to_string(row)?)
                )
            };
            let checked =
                audit.check(|row| if filter.matches(row) { write(row) } else { Ok(()) })?;
            out.flush().map(|()| checked)?
        }
        Format::Csv => {
            let mut out =
                csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(&buffer);
            out.write_record(COLUMNS)?;
            let checked = audit.check(|row| {
                if filter.matches(row) { Ok(out.write_record(cells(row))?) } else { Ok(()) }
            })?;
            out.flush().map(|()| checked)?
        }
    };
    checked.notes().iter().for_each(output::note);
    buffer.rewind()?;
    Ok(io::copy(&mut buffer, &mut io::stdout()).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_starts_a_formula() {
        for (cell, expected) in [
            ("=1+1", "'=1+1"),
            (" @x", "' @x"),
            ("\t=1", "\\t=1"),
            ("a;\"-1\nb", "a;'\"-1\\nb"),
            ("a-b; c", "a-b; c"),
        ] {
            assert_eq!(escape_formulas(cell), expected);
        }
    }
}
