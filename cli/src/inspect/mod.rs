//! `sealroom inspect` and `sealroom diff`: show reports without verifying them.

mod fields;

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Value, json};

use crate::input;
use crate::output::Output;

const UNVERIFIED: &str =
    "Nothing here was verified: anyone can write a report. `sealroom verify` checks one.";

#[derive(Debug, clap::Args)]
pub(crate) struct InspectArgs {
    /// A report in any form that verify takes, or - for standard input
    report: PathBuf,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Exit status: 0 the same, 1 different, 2 bad usage or unreadable input.")]
pub(crate) struct DiffArgs {
    /// A report in any form that verify takes, or - for standard input
    a: PathBuf,
    /// The report to compare it with
    b: PathBuf,
}

pub(crate) fn inspect(args: &InspectArgs, output: Output) -> anyhow::Result<()> {
    let claims = fields::decode(&input::report(&args.report)?);
    let mut text = format!("{UNVERIFIED}\n\n");
    for (name, value) in fields::flatten(claims.clone()) {
        text += &format!("{name:34}{}\n", fields::show(&value));
    }
    output.report(&json!({ "verified": false, "claims": claims }), text)
}

pub(crate) fn diff(args: &DiffArgs, output: Output) -> anyhow::Result<ExitCode> {
    let a = fields::flatten(fields::decode(&input::report(&args.a)?));
    let b = fields::flatten(fields::decode(&input::report(&args.b)?));
    let mut seen = HashSet::new();
    let differing: Vec<(&String, [&Value; 2])> = (a.keys().chain(b.keys()))
        .filter(|name| seen.insert(*name))
        .map(|name| (name, [&a, &b].map(|side| side.get(name).unwrap_or(&Value::Null))))
        .filter(|(_, [a, b])| a != b)
        .collect();

    let mut text = format!("{UNVERIFIED}\n\n");
    text += &match differing.len() {
        0 => "The reports are the same.".to_owned(),
        _ => format!("- {}\n+ {}\n", input::name(&args.a), input::name(&args.b)),
    };
    for (name, [a, b]) in &differing {
        text += &format!("\n{name}\n  - {}\n  + {}", fields::show(a), fields::show(b));
    }
    let differences: Vec<Value> =
        differing.iter().map(|(name, [a, b])| json!({ "field": name, "a": a, "b": b })).collect();
    let same = differences.is_empty();
    output.report(&json!({ "verified": false, "same": same, "differences": differences }), text)?;
    Ok(ExitCode::from(u8::from(!same)))
}
