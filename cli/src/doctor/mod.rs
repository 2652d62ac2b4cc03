//! `sealroom doctor`.

mod launch;
mod mismatch;
mod tcb;

use std::fmt;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use sealroom_image::Backend;
use sealroom_util::{Printable, file};
use serde::Serialize;

use self::launch::Trial;
use crate::dev::{Finding, Fitness, HostArgs};
use crate::output::{Output, evidence, note, warn};

const REPORT_VERSION: u32 = 1;
/// Enough for a panic and its backtrace.
const CONSOLE_LINES: usize = 40;

#[derive(Args)]
pub(crate) struct DoctorArgs {
    /// Also boot and attest one guest, and compare its launch digest with the predicted one
    #[arg(long)]
    launch: bool,
    /// The number of that guest's vCPUs
    #[arg(long, value_name = "N", default_value_t = 1, requires = "launch")]
    cpus: u32,
    /// Where the report of that launch goes
    #[arg(long, value_name = "FILE", default_value = "sealroom-doctor.json", requires = "launch")]
    out: PathBuf,
    #[command(flatten)]
    host: HostArgs,
}

#[derive(Serialize)]
struct Report {
    version: u32,
    sealroom: &'static str,
    /// `None` if the one that was asked for cannot run, or none can.
    backend: Option<Backend>,
    simulated: bool,
    findings: Vec<Finding>,
    #[serde(flatten)]
    trial: Option<Trial>,
}

pub(crate) async fn run(mut arguments: DoctorArgs, output: Output) -> anyhow::Result<ExitCode> {
    let fitness = Fitness::of_this_machine()?;
    let best = fitness.backends.iter().copied().find(|backend| *backend != Backend::SnpOvmf);
    let wanted = arguments.host.backend.or(best).unwrap_or(Backend::Emulated);
    let usable = fitness.require(wanted);
    let mut report = Report {
        version: REPORT_VERSION,
        sealroom: env!("CARGO_PKG_VERSION"),
        backend: usable.is_ok().then_some(wanted),
        simulated: wanted != Backend::Snp,
        findings: fitness
            .findings
            .into_iter()
            .chain(fitness.patch_levels.map(tcb::finding))
            .collect(),
        trial: None,
    };
    if arguments.launch && usable.is_ok() {
        note(format_args!("Launching one guest on the backend {wanted}."));
        arguments.host.backend = Some(wanted);
        report.trial = Some(launch::try_one(&arguments.host, wanted, arguments.cpus).await?);
        match file::write_public(&arguments.out, &serde_json::to_vec_pretty(&report)?) {
            Ok(()) => note(format_args!(
                "The report is in {}. It holds no secret, and may identify this chip.",
                arguments.out.display()
            )),
            Err(error) => warn(format_args!("the report was not saved: {error}")),
        }
    }
    output.report(&report, &report)?;
    usable?;
    Ok(if report.trial.is_none_or(|trial| trial.error.is_none()) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Finding { name, found, cure, needed_by } in &self.findings {
            writeln!(
                f,
                "{:<4} {name:<15} {}",
                if cure.is_some() { "no" } else { "ok" },
                Printable(found)
            )?;
            if let Some(cure) = cure {
                let backends: Vec<_> = needed_by.iter().map(ToString::to_string).collect();
                writeln!(f, "{:<20} For {}: {cure}.", "", backends.join(", "))?;
            }
        }
        if let Some(backend) = self.backend {
            writeln!(f, "\nThe backend is {backend}, with {}.", evidence(self.simulated))?;
        }
        let Some(trial) = &self.trial else { return Ok(()) };
        writeln!(f, "predicted  {}", trial.predicted)?;
        writeln!(
            f,
            "reported   {}",
            trial.reported.map_or("none".to_owned(), |digest| digest.to_string())
        )?;
        if let Some(console) = trial.verbose_console.as_ref().filter(|it| !it.is_empty()) {
            writeln!(
                f,
                "The guest stopped, so a verbose variant was booted. Its console ends with:"
            )?;
            let shown = &console[console.len().saturating_sub(CONSOLE_LINES)..];
            shown.iter().try_for_each(|line| writeln!(f, "  {}", Printable(line)))?;
        }
        trial.explanation.iter().try_for_each(|cause| writeln!(f, "{cause}"))?;
        writeln!(
            f,
            "{}",
            trial.error.as_deref().unwrap_or("The digests match, and the guest was attested.")
        )
    }
}
