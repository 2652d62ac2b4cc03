//! The verdict for programs.

use sealroom_appraisal::TcbVersion;
use serde_json::{Value, json};

use super::Judged;
use crate::inspect;

pub(super) fn verdict(Judged { evidence, verdict, at, variant, .. }: &Judged) -> Value {
    let report = &evidence.report;
    let levels = |tcb: TcbVersion| verdict.product().map(|product| tcb.decode(product));
    json!({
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
            "guest_svn": report.guest_svn(),
            "measurement": report.measurement(),
            "report_data": report.report_data(),
            "host_data": report.host_data(),
            "report_id": report.report_id(),
            "chip_id": report.chip_id(),
            "reported_tcb": levels(report.reported_tcb()),
            "current_tcb": levels(report.current_tcb()),
            "committed_tcb": levels(report.committed_tcb()),
            "launch_tcb": levels(report.launch_tcb()),
            "azure_claims": inspect::azure_claims(evidence),
        },
        "image_variant": variant,
        "checks": verdict.checks(),
    })
}
