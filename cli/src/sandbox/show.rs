//! Sandboxes as text.
//!
//! A sandbox's claimant is the client that took ("claimed") the booted guest as its own.

use std::fmt::{self, Display};

use sealroom_sdk::{SandboxInfo, Usage};
use sealroom_util::Printable;

use crate::output::evidence;
use crate::table::table;

/// Longer values are digests. `--json` has them whole.
const VALUE_WIDTH: usize = 64;

pub(super) fn list(sandboxes: &[SandboxInfo]) -> String {
    let row = |it: &SandboxInfo| {
        let evidence = if it.simulated { "simulated" } else { "AMD" };
        [
            it.id.to_string(),
            it.workload.to_string(),
            it.state.to_string(),
            evidence.to_owned(),
            it.enrolled_at.to_string(),
            end(it),
            labels(it),
        ]
    };
    table(
        ["ID", "WORKLOAD", "STATE", "EVIDENCE", "STARTED", "ENDS", "LABELS"],
        sandboxes.iter().map(row),
    )
}

pub(super) fn end(sandbox: &SandboxInfo) -> String {
    sandbox.ends_at.map_or("unclaimed".to_owned(), |time| time.to_string())
}

fn labels(sandbox: &SandboxInfo) -> String {
    sandbox.labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
}

pub(super) fn usage(usage: &Usage) -> String {
    let share =
        |used: u64, limit: u64| format!("{} of {} MiB", used.div_ceil(1 << 20), limit >> 20);
    format!(
        "Processor  {:.1} s\nMemory     {}\nWorkspace  {}\nProcesses  {}",
        usage.cpu_millis as f64 / 1000.0,
        share(usage.memory_bytes, usage.memory_limit_bytes),
        share(usage.workspace_bytes, usage.workspace_limit_bytes),
        usage.processes
    )
}

pub(super) struct Details<'a>(pub(super) &'a SandboxInfo);

impl Display for Details<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sandbox = self.0;
        writeln!(f, "Sandbox      {}", sandbox.id)?;
        writeln!(f, "Workload     {}", sandbox.workload)?;
        writeln!(f, "State        {}", sandbox.state)?;
        writeln!(
            f,
            "Claimant     {}",
            sandbox.claimant.as_ref().map_or("none", |name| name.as_str())
        )?;
        writeln!(f, "Ends         {}", end(sandbox))?;
        if !sandbox.labels.is_empty() {
            writeln!(f, "Labels       {}", Printable(&labels(sandbox)))?;
        }
        for label in &sandbox.data_labels {
            writeln!(f, "Data label   {label}")?;
        }
        writeln!(f, "Attested     {} on {}", sandbox.attested_at, evidence(sandbox.simulated))?;
        writeln!(f, "Measurement  {}", sandbox.measurement)?;
        writeln!(f, "Checks")?;
        let width = sandbox.checks.iter().map(|check| check.name.len()).max().unwrap_or(0);
        for check in &sandbox.checks {
            let actual = Printable(&check.actual).to_string();
            let cut = if actual.chars().count() > VALUE_WIDTH { "…" } else { "" };
            writeln!(
                f,
                "  {:7}  {:width$}  {actual:.VALUE_WIDTH$}{cut}",
                check.outcome, check.name
            )?;
        }
        Ok(())
    }
}
