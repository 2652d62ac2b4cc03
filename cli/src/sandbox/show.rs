//! Sandboxes as text.

use std::fmt::{self, Display};

use sealroom_formats::Printable;
use sealroom_sdk::SandboxInfo;

use crate::output::evidence;

/// Longer values are digests. `--json` has them whole.
const VALUE_WIDTH: usize = 64;

pub(super) struct Table<'a>(pub(super) &'a [SandboxInfo]);

impl Display for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self
            .0
            .iter()
            .map(|sandbox| sandbox.workload.as_str().len())
            .fold("WORKLOAD".len(), usize::max);
        writeln!(
            f,
            "{:32}  {:width$}  {:7}  {:9}  STARTED",
            "ID", "WORKLOAD", "STATE", "EVIDENCE"
        )?;
        for SandboxInfo { id, workload, state, simulated, enrolled_at, .. } in self.0 {
            let evidence = if *simulated { "simulated" } else { "AMD" };
            writeln!(f, "{id}  {workload:width$}  {state:7}  {evidence:9}  {enrolled_at}")?;
        }
        Ok(())
    }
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
