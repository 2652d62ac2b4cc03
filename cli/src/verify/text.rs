//! The verdict for people.

use std::fmt::Display;
use std::io::{self, Write};

use sealroom_appraisal::{Outcome, Report, Verdict};
use sealroom_formats::{Printable, Timestamp};

use super::Conclusion;

const LABEL_WIDTH: usize = 14;
const NAMES_WIDTH: usize = 64;

pub(super) fn write(
    out: &mut impl Write,
    report: &Report,
    verdict: &Verdict,
    at: Timestamp,
    has_policy: bool,
) -> io::Result<()> {
    let conclusion = Conclusion::of(verdict);
    writeln!(out, "{}", headline(conclusion, verdict.simulated()))?;
    if verdict.simulated() {
        writeln!(out, "This is simulated evidence. A simulator keeps nothing from its host.")?;
    }
    claims(out, report, verdict, at)?;
    for check in verdict.refusals() {
        writeln!(out, "\n{} {}", check.outcome.to_string().to_uppercase(), check.name)?;
        row(out, "expected", Printable(&check.expected))?;
        row(out, "actual", Printable(&check.actual))?;
        if let Some(advice) = &check.advice {
            row(out, "what to do", Printable(advice))?;
        }
    }
    writeln!(out, "\nOther checks (--json shows the values of each)")?;
    names(out, verdict, Outcome::Passed)?;
    names(out, verdict, Outcome::Skipped)?;
    match conclusion {
        Conclusion::Refused if !has_policy => starter_policy(out),
        Conclusion::Undecided => {
            writeln!(out, "\nNext: run this again with the missing certificate as --cert FILE.")
        }
        _ => Ok(()),
    }
}

fn headline(conclusion: Conclusion, simulated: bool) -> String {
    let (label, signer) =
        if simulated { (" (simulated)", "the simulated chip") } else { ("", "an AMD chip") };
    match conclusion {
        Conclusion::Accepted => {
            format!("ACCEPTED{label}: {signer} signed this report, and it meets the policy.")
        }
        Conclusion::Refused => {
            format!("REFUSED{label}: the report is genuine, but it does not meet the policy.")
        }
        Conclusion::NotGenuine => format!(
            "NOT GENUINE{label}: this evidence does not show that {signer} signed the report."
        ),
        Conclusion::Undecided => format!("CANNOT DECIDE{label}: a certificate is missing."),
    }
}

fn claims(
    out: &mut impl Write,
    report: &Report,
    verdict: &Verdict,
    at: Timestamp,
) -> io::Result<()> {
    let standing = if verdict.genuine() == Some(true) { "" } else { ", unverified" };
    writeln!(out, "\nClaims of this version {} report{standing}", report.version())?;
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
    row(out, "judged as of", at)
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

/// It holds no value from the report: an expectation copied from the evidence would prove nothing.
fn starter_policy(out: &mut impl Write) -> io::Result<()> {
    writeln!(
        out,
        r#"
Next: say what you expect in a file like this one, and pass it as --policy FILE.
Take the values from your own build and request, not from the report.

  version = 1
  [guest]
  measurement = "HEX"   # the image's launch digest, or a list of them
  host_data = "HEX"     # or "skip"
  report_data = "HEX"   # your nonce; with "skip", an old report passes too"#
    )
}

fn row(out: &mut impl Write, label: &str, value: impl Display) -> io::Result<()> {
    writeln!(out, "  {label:LABEL_WIDTH$}{value}")
}
