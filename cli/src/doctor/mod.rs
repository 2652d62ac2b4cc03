//! `sealroom doctor`: checks which backends (emulation, KVM or SEV-SNP) can run VMs on this
//! machine.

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

use self::launch::TestLaunch;
use crate::dev::{Finding, HostArgs, HostCheck};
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
    /// The file for the report of that launch
    #[arg(long, value_name = "FILE", default_value = "sealroom-doctor.json", requires = "launch")]
    out: PathBuf,
    #[command(flatten)]
    host: HostArgs,
}

#[derive(Serialize)]
struct Report {
    version: u32,
    sealroom: &'static str,
    /// `None` if the requested backend cannot run, or no backend can.
    backend: Option<Backend>,
    simulated: bool,
    findings: Vec<Finding>,
    #[serde(flatten)]
    test_launch: Option<TestLaunch>,
}

pub(crate) async fn run(mut arguments: DoctorArgs, output: Output) -> anyhow::Result<ExitCode> {
    let host_check = HostCheck::of_this_machine()?;
    let best = host_check.backends.iter().copied().find(|backend| *backend != Backend::SnpOvmf);
    let wanted = arguments.host.backend.or(best).unwrap_or(Backend::Emulated);
    let usable = host_check.require(wanted);
    let mut report = Report {
        version: REPORT_VERSION,
        sealroom: env!("CARGO_PKG_VERSION"),
        backend: usable.is_ok().then_some(wanted),
        simulated: wanted != Backend::Snp,
        findings: host_check
            .findings
            .into_iter()
            .chain(host_check.patch_levels.map(tcb::finding))
            .collect(),
        test_launch: None,
    };
    if arguments.launch && usable.is_ok() {
        note(format_args!("Launching one guest on the backend {wanted}."));
        arguments.host.backend = Some(wanted);
        report.test_launch = Some(launch::try_one(&arguments.host, wanted, arguments.cpus).await?);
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
    Ok(if report.test_launch.is_none_or(|test_launch| test_launch.error.is_none()) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Finding { name, found, fix, needed_by } in &self.findings {
            writeln!(
                f,
                "{:<4} {name:<15} {}",
                if fix.is_some() { "no" } else { "ok" },
                Printable(found)
            )?;
            if let Some(fix) = fix {
                let backends: Vec<_> = needed_by.iter().map(ToString::to_string).collect();
                writeln!(f, "{:<20} For {}: {fix}.", "", backends.join(", "))?;
            }
        }
        if let Some(backend) = self.backend {
            writeln!(f, "\nThe backend is {backend}, with {}.", evidence(self.simulated))?;
        }
        let Some(test_launch) = &self.test_launch else { return Ok(()) };
        writeln!(f, "predicted  {}", test_launch.predicted)?;
        writeln!(
            f,
            "reported   {}",
            test_launch.reported.map_or("none".to_owned(), |digest| digest.to_string())
        )?;
        if let Some(console) = test_launch.verbose_console.as_ref().filter(|it| !it.is_empty()) {
            writeln!(
                f,
                "The guest stopped, so a verbose variant was booted. Its console ends with:"
            )?;
            let shown = &console[console.len().saturating_sub(CONSOLE_LINES)..];
            shown.iter().try_for_each(|line| writeln!(f, "  {}", Printable(line)))?;
        }
        test_launch.explanation.iter().try_for_each(|cause| writeln!(f, "{cause}"))?;
        writeln!(
            f,
            "{}",
            test_launch
                .error
                .as_deref()
                .unwrap_or("The digests match, and the guest was attested.")
        )
    }
}
