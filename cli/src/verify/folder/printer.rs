//! Prints a folder's results as they come, its progress and its summary.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Context;
use sealroom_offline::AppraisedReport;
use sealroom_util::Printable;
use serde_json::{Map, Value, json};

use super::EntryResult;
use crate::input;
use crate::output::{self, Output, note};
use crate::verify::{Conclusion, text};

const PROGRESS_COUNT: usize = 1000;
const PROGRESS_TIME: Duration = Duration::from_secs(2);
const CONCLUSIONS: [(Conclusion, &str); 5] = [
    (Conclusion::Accepted, "accepted"),
    (Conclusion::Refused, "refused"),
    (Conclusion::Undecided, "undecided"),
    (Conclusion::Unreadable, "unreadable"),
    (Conclusion::NotGenuine, "not_genuine"),
];

pub(super) struct Printer {
    json: bool,
    conclusions: BTreeMap<Conclusion, usize>,
    /// How many reports each check refused.
    refusals: BTreeMap<String, usize>,
    simulated: usize,
    ignored: usize,
    last_warnings: Vec<String>,
    last_progress: Instant,
}

impl Printer {
    pub(super) fn start(Output { json }: Output) -> io::Result<Self> {
        if json {
            write!(io::stdout(), "{{\"reports\": [")?;
        }
        Ok(Self {
            json,
            conclusions: BTreeMap::new(),
            refusals: BTreeMap::new(),
            simulated: 0,
            ignored: 0,
            last_warnings: Vec::new(),
            last_progress: Instant::now(),
        })
    }

    pub(super) fn print(&mut self, path: &Path, result: EntryResult) -> io::Result<()> {
        let name = input::name(path);
        match result {
            EntryResult::Used => Ok(()),
            EntryResult::Ignored(why) => {
                self.ignored += 1;
                note(format_args!("ignored {name}: {}", Printable(&why)));
                Ok(())
            }
            EntryResult::Unreadable(cause) => self.emit(
                path,
                Conclusion::Unreadable,
                || json!({ "genuine": null, "accepted": false, "error": cause }),
                || {
                    format!(
                        "{} {name}: {}",
                        text::labelled(Conclusion::Unreadable),
                        Printable(&cause)
                    )
                },
            ),
            EntryResult::Appraised(appraised) => {
                self.count(&appraised.report);
                let line = || {
                    let names: Vec<&str> =
                        appraised.report.verdict.refusals().map(|check| &*check.name).collect();
                    let colon = if names.is_empty() { "" } else { ": " };
                    format!(
                        "{} {name}{colon}{}",
                        text::label(&appraised.report.verdict),
                        names.join(", ")
                    )
                };
                self.emit(
                    path,
                    Conclusion::of(&appraised.report.verdict),
                    || appraised.to_json(),
                    line,
                )
            }
        }
    }

    fn count(&mut self, AppraisedReport { verdict, warnings, .. }: &AppraisedReport) {
        self.simulated += usize::from(verdict.evidence_kind().is_non_confidential());
        for check in verdict.refusals() {
            *self.refusals.entry(check.name.clone()).or_default() += 1;
        }
        if !warnings.is_empty() && *warnings != self.last_warnings {
            warnings.iter().for_each(output::warn);
            self.last_warnings.clone_from(warnings);
        }
    }

    fn emit(
        &mut self,
        path: &Path,
        conclusion: Conclusion,
        as_json: impl FnOnce() -> Value,
        as_text: impl FnOnce() -> String,
    ) -> io::Result<()> {
        let text = if self.json {
            let mut entry = Map::new();
            entry.insert("file".into(), path.to_string_lossy().into());
            entry.insert("status".into(), conclusion.status().into());
            if let Value::Object(members) = as_json() {
                entry.extend(members);
            }
            format!("{}\n{}", if self.total() == 0 { "" } else { "," }, Value::Object(entry))
        } else {
            as_text() + "\n"
        };
        io::stdout().write_all(text.as_bytes())?;
        *self.conclusions.entry(conclusion).or_default() += 1;
        if self.total().is_multiple_of(PROGRESS_COUNT)
            || self.last_progress.elapsed() > PROGRESS_TIME
        {
            note(format_args!("{} reports so far", self.total()));
            self.last_progress = Instant::now();
        }
        Ok(())
    }

    fn total(&self) -> usize {
        self.conclusions.values().sum()
    }

    /// Returns the worst conclusion. A folder without a report is an error, never a success.
    pub(super) fn finish(self, folder: &Path, hint: Option<&str>) -> anyhow::Result<Conclusion> {
        let counts = CONCLUSIONS
            .map(|(each, word)| (word, self.conclusions.get(&each).copied().unwrap_or(0)));
        let mut out = io::stdout();
        if self.json {
            let mut summary = json!({ "reports": self.total() });
            for (word, count) in
                counts.into_iter().chain([("simulated", self.simulated), ("ignored", self.ignored)])
            {
                summary[word] = count.into();
            }
            summary["refusals"] = json!(self.refusals);
            writeln!(out, "\n],\n\"summary\": {summary}}}")?;
        } else if self.total() > 0 {
            let counts = counts.map(|(word, count)| format!("{count} {}", word.replace('_', " ")));
            writeln!(out, "\nReports: {} ({})", self.total(), counts.join(", "))?;
            if self.simulated > 0 {
                writeln!(out, "{} rest on {}", self.simulated, output::evidence(true))?;
            }
            writeln!(out, "Other files ignored: {}", self.ignored)?;
            if !self.refusals.is_empty() {
                writeln!(
                    out,
                    "\nReports that each check refused (--json shows values and advice)"
                )?;
                self.refusals
                    .iter()
                    .try_for_each(|(name, count)| writeln!(out, "{count:>8}  {name}"))?;
            }
            if let Some(hint) = hint {
                writeln!(out, "\n{hint}")?;
            }
        }
        (self.conclusions.into_keys().max())
            .with_context(|| format!("{}: found no report", input::name(folder)))
    }
}
