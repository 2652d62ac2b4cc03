//! A report's verdict as human-readable text.

use std::fmt::Display;
use std::io::{self, Write};

use sealroom_appraisal::{Outcome, Report, Verdict};
use sealroom_util::{Printable, Timestamp};

use super::{Appraised, Conclusion};
use crate::colour::{BAD, DOUBTFUL, GOOD, paint};

const LABEL_WIDTH: usize = 14;
const NAMES_WIDTH: usize = 64;

pub(super) fn write(
    out: &mut impl Write,
    appraised: &Appraised,
    hint: Option<&str>,
) -> io::Result<()> {
    let Appraised {
        report: sealroom_offline::AppraisedReport { evidence, verdict, at, .. },
        variant,
    } = appraised;
    let conclusion = Conclusion::of(verdict);
    writeln!(out, "{}: {}", label(verdict), summary(verdict))?;
    if verdict.evidence_kind().is_non_confidential() {
        writeln!(out, "This is simulated evidence. A simulator keeps nothing from its host.")?;
    }
    claims(out, &evidence.report, verdict, *at)?;
    variant.iter().try_for_each(|variant| row(out, "image variant", variant))?;
    for check in verdict.refusals() {
        writeln!(out, "\n{} {}", paint(BAD, check.outcome.to_string().to_uppercase()), check.name)?;
        row(out, "expected", Printable(&check.expected))?;
        row(out, "actual", Printable(&check.actual))?;
        if let Some(advice) = &check.advice {
            row(out, "what to do", Printable(advice))?;
        }
    }
    writeln!(out, "\nOther checks (--json shows the values of each)")?;
    names(out, verdict, Outcome::Passed)?;
    names(out, verdict, Outcome::Skipped)?;
    let next = match conclusion {
        Conclusion::Refused => hint,
        Conclusion::Undecided => Some(
            "Next: run this again with the missing certificate as --cert FILE.\n\
             A simulated report needs its stack's certificates, and --trust DIR/trust.pem.",
        ),
        Conclusion::NotGenuine if is_from_another_simulator(verdict) => {
            Some("Next: to verify it as a simulation, pass its own stack's --trust DIR/trust.pem.")
        }
        _ => None,
    };
    next.map_or(Ok(()), |next| writeln!(out, "\n{next}"))
}

pub(super) fn label(verdict: &Verdict) -> String {
    let mark = if verdict.evidence_kind().is_non_confidential() { " (simulated)" } else { "" };
    format!("{}{mark}", labelled(Conclusion::of(verdict)))
}

pub(super) fn labelled(conclusion: Conclusion) -> String {
    let style = match conclusion {
        Conclusion::Accepted => GOOD,
        Conclusion::Undecided => DOUBTFUL,
        _ => BAD,
    };
    paint(style, conclusion.label())
}

fn summary(verdict: &Verdict) -> &'static str {
    match (verdict.genuine(), verdict.evidence_kind().is_non_confidential()) {
        (None, _) => "a certificate is missing.",
        (Some(true), _) if !verdict.is_accepted() => {
            "the report is genuine, but it does not meet the policy."
        }
        (Some(true), false) => "an AMD chip signed this report, and it meets the policy.",
        (Some(true), true) => "the simulated chip signed this report, and it meets the policy.",
        (Some(false), false) => "this evidence does not show that an AMD chip signed the report.",
        (Some(false), true) => "this evidence does not show that a trusted chip signed the report.",
    }
}

fn is_from_another_simulator(verdict: &Verdict) -> bool {
    verdict.evidence_kind().is_non_confidential()
        && verdict.refusals().any(|check| check.name == "chain")
}

fn claims(
    out: &mut impl Write,
    report: &Report,
    verdict: &Verdict,
    at: Timestamp,
) -> io::Result<()> {
    let qualifier = if verdict.genuine() == Some(true) { "" } else { ", unverified" };
    writeln!(out, "\nClaims of this version {} report{qualifier}", report.version())?;
    if let Some(product) = verdict.product() {
        let cpuid = report.cpuid().map(|cpuid| format!(" (CPUID {cpuid})"));
        row(out, "product", format_args!("{product}{}", cpuid.unwrap_or_default()))?;
        row(out, "reported TCB", report.reported_tcb().decode(product))?;
    }
    row(out, "firmware", report.current_firmware())?;
    row(out, "VMPL", report.vmpl())?;
    row(out, "measurement", report.measurement())?;
    row(out, "host data", report.host_data())?;
    row(out, "report data", report.report_data())?;
    row(out, "chip", report.chip_id())?;
    row(out, "appraised at", at)
}

fn names(out: &mut impl Write, verdict: &Verdict, outcome: Outcome) -> io::Result<()> {
    let mut lines: Vec<String> = Vec::new();
    for check in verdict.checks().iter().filter(|check| check.outcome == outcome) {
        match lines.last_mut() {
            Some(line) if line.len() + check.name.len() < NAMES_WIDTH => {
                line.extend([" ", &check.name])
            }
            _ => lines.push(check.name.clone()),
        }
    }
    let mut label = outcome.to_string();
    lines.iter().try_for_each(|line| row(out, &std::mem::take(&mut label), line))
}

fn row(out: &mut impl Write, label: &str, value: impl Display) -> io::Result<()> {
    writeln!(out, "  {label:LABEL_WIDTH$}{value}")
}
