//! Is the platform patched, and must it stay so?
//!
//! A *floor* is the lowest TCB (firmware and microcode patch levels) that a policy accepts. The
//! *committed* levels are those below which the host cannot roll back, and firmware that differs
//! from them is *provisional*.

use super::{ANYTHING, Section, awaiting_chain, faultless, text_or};
use crate::policy::{FirmwarePolicy, Floor, Floors};
use crate::{Check, Outcome, Product, Report};

const FIRMWARE: Section = Section("firmware");
const UPDATE: &str = "Have the operator update and commit the firmware, and launch the guest again. \
                      To accept the risk, write a [[firmware.tcb_floor]] with cpu, snp and microcode.";

pub(crate) fn firmware(
    report: &Report,
    product: Option<Product>,
    policy: &FirmwarePolicy,
) -> Vec<Check> {
    let FirmwarePolicy { min_version, provisional, tcb_floor } = policy;
    let current = report.current_firmware();
    let committed = report.committed_firmware();
    let is_provisional = current != committed || report.current_tcb() != report.committed_tcb();
    let mut checks = vec![
        FIRMWARE.at_least("min_version", min_version, &current.min(committed)),
        FIRMWARE.feature(
            "provisional",
            *provisional,
            is_provisional,
            "the host can roll the firmware back",
        ),
    ];
    let Some(product) = product else {
        checks.push(awaiting_chain("tcb_floor", "patch levels of a known product"));
        return checks;
    };
    checks.push(order(report, product));
    match tcb_floor.find(report.cpuid(), product) {
        Some((floor, source)) => {
            checks.extend([levels(report, product, floor, source), mitigations(report, floor)])
        }
        None if *tcb_floor == Floors::Skip => {
            let reported = report.reported_tcb().decode(product).to_string();
            checks.push(Check::new("tcb_floor", Outcome::Skipped, ANYTHING, reported));
            checks.push(Check::new("mitigations", Outcome::Skipped, ANYTHING, vectors(report)));
        }
        None => checks.push(no_floor(report, product)),
    }
    checks
}

fn order(report: &Report, product: Product) -> Check {
    let current = report.current_tcb().decode(product);
    let mut faults: Vec<String> =
        [("reported", report.reported_tcb()), ("committed", report.committed_tcb())]
            .into_iter()
            .map(|(field, tcb)| (field, tcb.decode(product)))
            .filter(|(_, tcb)| !current.meets(tcb))
            .map(|(field, tcb)| format!("{field} {tcb}"))
            .collect();
    if report.committed_firmware() > report.current_firmware() {
        faults.push(format!("committed firmware {}", report.committed_firmware()));
    }
    let expected =
        format!("nothing above the current {current} and firmware {}", report.current_firmware());
    faultless("tcb_order", expected, &faults)
        .or_advise("Sound firmware never reports this. Do not trust the platform.")
}

fn levels(report: &Report, product: Product, floor: &Floor, source: &str) -> Check {
    let fields = [
        ("reported", report.reported_tcb()),
        ("current", report.current_tcb()),
        ("committed", report.committed_tcb()),
        ("launch", report.launch_tcb()),
    ]
    .map(|(field, tcb)| (field, tcb.decode(product)));
    let lowest = floor.tcb();
    let expected = format!("at least {lowest} ({source} for {})", floor.cpu);
    let (field, tcb) = fields.iter().find(|(_, tcb)| !tcb.meets(&lowest)).unwrap_or(&fields[0]);
    Check::that("tcb_floor", tcb.meets(&lowest), expected, format!("{field} {tcb}"))
        .or_advise(UPDATE)
}

fn mitigations(report: &Report, floor: &Floor) -> Check {
    let wanted = u64::from(floor.mitigations);
    if wanted == 0 {
        return Check::new("mitigations", Outcome::Skipped, ANYTHING, vectors(report));
    }
    let holds = [report.launch_mitigations(), report.current_mitigations()]
        .iter()
        .all(|vector| vector.is_some_and(|bits| bits & wanted == wanted));
    Check::that(
        "mitigations",
        holds,
        format!("bits {wanted:#x} at launch and now"),
        vectors(report),
    )
    .or_advise(UPDATE)
}

/// Describes the report's two mitigation vectors: bit masks of the mitigations verified at launch
/// and now.
fn vectors(report: &Report) -> String {
    match report.launch_mitigations().zip(report.current_mitigations()) {
        Some((launch, current)) => format!("{launch:#x} at launch, {current:#x} now"),
        None => format!("none in a version {} report", report.version()),
    }
}

fn no_floor(report: &Report, product: Product) -> Check {
    let cpu = text_or(report.cpuid(), product.name());
    let actual = match report.cpuid() {
        Some(cpuid) => format!("none for {cpuid}"),
        None => {
            format!("none for a version 2 report, which does not say which {product} it is from")
        }
    };
    Check::that("tcb_floor", false, "a floor for this processor", actual).or_advise(format_args!(
        "Write a [[firmware.tcb_floor]] with cpu = \"{cpu}\" and the lowest snp and microcode that you accept. \
         This report has {}.",
        report.reported_tcb().decode(product)
    ))
}
