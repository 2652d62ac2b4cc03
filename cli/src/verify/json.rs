//! The verdict for programs.

use std::io::{self, Write};

use sealroom_appraisal::{Report, TcbVersion, Verdict};
use sealroom_formats::Timestamp;
use serde_json::json;

pub(super) fn write(
    out: &mut impl Write,
    report: &Report,
    verdict: &Verdict,
    at: Timestamp,
) -> io::Result<()> {
    let levels = |tcb: TcbVersion| verdict.product().map(|product| tcb.decode(product));
    let document = json!({
        "genuine": verdict.genuine(),
        "accepted": verdict.is_accepted(),
        "simulated": verdict.simulated(),
        "at": at,
        "claims": {
            "version": report.version(),
            "product": verdict.product(),
            "cpuid": report.cpuid().map(|cpuid| cpuid.to_string()),
            "signer": report.signer().map(|signer| signer.to_string()),
            "vmpl": report.vmpl(),
            "measurement": report.measurement(),
            "report_data": report.report_data(),
            "host_data": report.host_data(),
            "report_id": report.report_id(),
            "chip_id": report.chip_id(),
            "reported_tcb": levels(report.reported_tcb()),
            "current_tcb": levels(report.current_tcb()),
            "committed_tcb": levels(report.committed_tcb()),
            "launch_tcb": levels(report.launch_tcb()),
        },
        "checks": verdict.checks(),
    });
    writeln!(out, "{document:#}")
}
