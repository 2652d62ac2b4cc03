//! Whether the default policy would take this machine's firmware.

use sealroom_appraisal::{Cpuid, Tcb};
use sealroom_image::Backend;

use crate::dev::{Finding, PatchLevels};

/// This finding blocks no backend, since an owner may set a lower TCB floor (the minimum patch
/// levels that a policy accepts).
pub(super) fn finding(
    PatchLevels { cpuid: [family, model, stepping], current, reported }: PatchLevels,
) -> Finding {
    let cpuid = Cpuid { family, model, stepping };
    let (found, fix) = match cpuid.default_floor() {
        Some(floor) => (
            format!(
                "{reported}, and the default policy wants snp={} microcode={}",
                floor.snp, floor.microcode
            ),
            fix(&floor, &current, &reported),
        ),
        None => (
            format!("{reported}, and the default policy has no floor for the processor {cpuid}"),
            Some("have each owner write a [[firmware.tcb_floor]] for it".to_owned()),
        ),
    };
    Finding {
        name: "tcb".to_owned(),
        found,
        fix: fix.map(|fix| format!("{fix}; until then the default policy refuses every guest")),
        needed_by: vec![Backend::Snp, Backend::SnpOvmf],
    }
}

fn fix(floor: &Tcb, current: &Tcb, reported: &Tcb) -> Option<String> {
    let parts = [
        ("the SEV firmware", current.snp, floor.snp, "a BIOS update or /lib/firmware/amd"),
        ("the microcode", current.microcode, floor.microcode, "a BIOS update"),
    ];
    let mut steps: Vec<_> = parts
        .into_iter()
        .filter(|(_, actual, expected, _)| actual < expected)
        .map(|(part, actual, expected, how)| {
            format!("update {part} from level {actual} to {expected} through {how}")
        })
        .collect();
    if !reported.meets(floor) {
        steps.push("commit the firmware, as `snphost commit` does".to_owned());
    }
    (!steps.is_empty()).then(|| steps.join(", then "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn fix(cpuid: [u8; 3], current: [u8; 2], reported: [u8; 2]) -> Option<String> {
        let [current, reported] = [current, reported].map(|[snp, microcode]| {
            json!({ "fmc": null, "bootloader": 9, "tee": 0, "snp": snp, "microcode": microcode })
        });
        let levels = json!({ "cpuid": cpuid, "current": current, "reported": reported });
        finding(serde_json::from_value(levels).unwrap()).fix
    }

    #[test]
    fn each_part_below_the_floor_is_named() {
        let genoa = [0x19, 0x11, 1];
        assert_eq!(fix(genoa, [27, 86], [27, 86]), None);
        let old = fix(genoa, [23, 86], [23, 86]).unwrap();
        assert!(
            old.starts_with("update the SEV firmware from level 23 to 27")
                && !old.contains("microcode")
        );
        assert!(
            fix(genoa, [27, 85], [27, 85])
                .unwrap()
                .starts_with("update the microcode from level 85 to 86")
        );
        assert!(fix(genoa, [27, 86], [26, 86]).unwrap().starts_with("commit the firmware"));
        assert!(fix([0x19, 0x11, 9], [99, 99], [99, 99]).unwrap().contains("tcb_floor"));
    }
}
