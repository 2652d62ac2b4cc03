//! Which backends this machine can run, and how to fix each that it cannot.

mod facts;

use anyhow::{Context, ensure};
use sealroom_image::Backend::{self, Emulated, Kvm, Snp, SnpOvmf};
use serde::Serialize;

use self::facts::{Facts, PatchLevels};
use crate::capacity::Amounts;

const FIRST_SNP_KERNEL: [u32; 2] = [6, 11];
const FIRST_SNP_FIRMWARE: (u8, u8) = (1, 51);
const HARDWARE: &[Backend] = &[Snp, SnpOvmf];
const ON_KVM: &[Backend] = &[Kvm, Snp, SnpOvmf];

#[derive(Serialize)]
pub(crate) struct Preflight {
    /// The usable backends, best first. `snp-ovmf` is last, and never a default.
    backends: Vec<Backend>,
    findings: Vec<Finding>,
    patch_levels: Option<PatchLevels>,
    #[serde(skip)]
    asids: u32,
    #[serde(skip)]
    memory_mib: u32,
}

#[derive(Serialize)]
struct Finding {
    name: &'static str,
    found: String,
    /// How to fix the problem, or `None` if the check passed.
    cure: Option<&'static str>,
    needed_by: &'static [Backend],
}

impl Preflight {
    pub(crate) fn of_this_machine() -> anyhow::Result<Self> {
        Ok(Self::of(&Facts::gather().context("cannot examine this machine")?))
    }

    fn of(facts: &Facts) -> Self {
        let findings = findings(facts);
        let works = |backend: &Backend| {
            findings.iter().all(|it| it.cure.is_none() || !it.needed_by.contains(backend))
        };
        Self {
            backends: [Snp, Kvm, Emulated, SnpOvmf].into_iter().filter(works).collect(),
            findings,
            patch_levels: facts.patch_levels.clone(),
            asids: facts.asids,
            memory_mib: facts.memory_mib,
        }
    }

    /// The configured limits, lowered to what `backend` can run here. Fails if the backend is
    /// unusable, and never falls back to another.
    pub(crate) fn capacity(
        &self,
        backend: Backend,
        vms: u16,
        memory_mib: Option<u32>,
    ) -> anyhow::Result<Amounts> {
        // The configuration names its own QEMU.
        let faults =
            self.findings.iter().filter(|it| it.needed_by.contains(&backend) && it.name != "qemu");
        let faults: Vec<_> = faults
            .filter_map(|it| Some(format!("{}: {} ({})", it.name, it.found, it.cure?)))
            .collect();
        ensure!(
            faults.is_empty(),
            "this machine cannot run the backend {backend}: {}",
            faults.join("; ")
        );
        let asids = if HARDWARE.contains(&backend) { self.asids } else { u32::MAX };
        // An SEV-SNP guest takes all its RAM as it boots, and none of it can be swapped out.
        Ok(Amounts {
            vms: asids.min(vms.into()).into(),
            vcpus: u64::MAX,
            memory_mib: memory_mib.unwrap_or(self.memory_mib / 8 * 7).into(),
            disk_mib: u64::MAX,
        })
    }
}

fn findings(facts: &Facts) -> Vec<Finding> {
    let finding = |name, needed_by, passed: bool, found: String, cure| Finding {
        name,
        found,
        cure: (!passed).then_some(cure),
        needed_by,
    };
    let either = |holds, yes: &str, no: &str| if holds { yes } else { no }.to_owned();
    let has = |flag| facts.flags.iter().any(|it| it == flag);
    let can_virtualise = (has("svm") || has("vmx")) && has("pdpe1gb") && has("rdrand");
    let version: Vec<u32> =
        facts.kernel.split(['.', '-']).take(2).map_while(|part| part.parse().ok()).collect();
    let is_recent = version[..] >= FIRST_SNP_KERNEL[..];
    let offers_snp = facts.kvm == Ok(true);
    let opened = |error: Option<&String>| error.map_or("it opens".to_owned(), Clone::clone);
    vec![
        finding(
            "cpu",
            HARDWARE,
            facts.has_snp,
            format!("{}, {} SEV-SNP", facts.processor, either(facts.has_snp, "with", "without")),
            "use an AMD EPYC of the 7003 series or later, on bare metal",
        ),
        finding(
            "virtualisation",
            ON_KVM,
            can_virtualise,
            either(can_virtualise, "on", "no svm or vmx flag, or no pdpe1gb or rdrand"),
            "turn on SVM or VT-x in the BIOS; in a VM, turn on nested virtualisation",
        ),
        finding(
            "bios",
            HARDWARE,
            has("sev_snp"),
            either(has("sev_snp"), "SEV-SNP is on", "Linux shows no sev_snp flag"),
            "in the BIOS turn on SMEE, SEV-SNP, SNP memory coverage and the IOMMU; boot without iommu=pt or amd_iommu=off",
        ),
        finding(
            "kernel",
            HARDWARE,
            offers_snp,
            format!(
                "Linux {}, whose KVM offers {} SEV-SNP VMs",
                facts.kernel,
                either(offers_snp, "", "no")
            )
            .replace("  ", " "),
            if is_recent {
                "load kvm_amd with sev_snp=1, in a kernel with CONFIG_KVM_AMD_SEV; `dmesg | grep -i sev` says why it is off"
            } else {
                "install Linux 6.11 or later"
            },
        ),
        finding(
            "firmware",
            HARDWARE,
            facts.firmware.as_ref().is_ok_and(|version| *version >= FIRST_SNP_FIRMWARE),
            facts.firmware.clone().map_or_else(
                |error| format!("no version: {error}"),
                |(major, minor)| format!("{major}.{minor}"),
            ),
            "install SEV firmware 1.51 or later, through a BIOS update or /lib/firmware/amd",
        ),
        finding(
            "/dev/kvm",
            ON_KVM,
            facts.kvm.is_ok(),
            opened(facts.kvm.as_ref().err()),
            "load kvm_amd or kvm_intel, and run as root",
        ),
        finding(
            "/dev/sev",
            HARDWARE,
            facts.sev.is_ok(),
            opened(facts.sev.as_ref().err()),
            "load ccp, and run as root",
        ),
        finding(
            "asids",
            HARDWARE,
            facts.asids > 0,
            format!("{} for SEV-SNP", facts.asids),
            "raise the BIOS's SEV-ES ASID space limit; each VM takes one",
        ),
        finding(
            "user",
            &[Kvm, Snp],
            facts.is_root,
            either(facts.is_root, "root", "not root"),
            "run as root, so that each VM can be jailed under a user of its own",
        ),
        finding(
            "qemu",
            &[Emulated, SnpOvmf],
            facts.has_qemu,
            either(facts.has_qemu, "in PATH", "no qemu-system-x86_64 in PATH"),
            "install qemu-system-x86; snp-ovmf needs 9.1 or later",
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn epyc() -> Facts {
        Facts {
            processor: "AMD EPYC".into(),
            flags: ["svm", "pdpe1gb", "rdrand", "sev_snp"].map(Into::into).into(),
            has_snp: true,
            asids: 9,
            memory_mib: 8000,
            kernel: "6.12.0-1".into(),
            kvm: Ok(true),
            sev: Ok(()),
            firmware: Ok((1, 55)),
            patch_levels: None,
            is_root: true,
            has_qemu: true,
        }
    }

    #[test]
    fn asids_and_ram_count_as_capacity() {
        let preflight = Preflight::of(&epyc());
        let memory = |wanted| preflight.capacity(Snp, 1, wanted).unwrap().memory_mib;
        assert_eq!([None, Some(500)].map(memory), [7000, 500]);
        assert_eq!(preflight.backends, [Snp, Kvm, Emulated, SnpOvmf]);
        assert_eq!(
            [(Snp, 64), (Snp, 4), (Kvm, 64)]
                .map(|(it, wanted)| preflight.capacity(it, wanted, None).unwrap().vms),
            [9, 4, 64]
        );
    }

    #[test]
    fn each_fault_has_its_cure_and_is_an_error_for_snp() {
        type Fault = fn(&mut Facts);
        let faults: [(Fault, &str, Backend); 10] = [
            (|it| it.has_snp = false, "7003", Kvm),
            (|it| drop(it.flags.pop()), "SMEE", Kvm),
            (|it| drop(it.flags.remove(0)), "SVM", Emulated),
            (|it| it.kvm = Ok(false), "sev_snp=1", Kvm),
            (
                |it| {
                    it.kvm = Ok(false);
                    it.kernel = "6.8.0".into();
                },
                "6.11",
                Kvm,
            ),
            (|it| it.firmware = Ok((1, 50)), "1.51", Kvm),
            (|it| it.kvm = Err("denied".into()), "/dev/kvm: denied", Emulated),
            (|it| it.sev = Err("absent".into()), "ccp", Kvm),
            (|it| it.asids = 0, "ASID space", Kvm),
            (|it| it.is_root = false, "jailed", Emulated),
        ];
        for (fault, cure, best) in faults {
            let mut facts = epyc();
            fault(&mut facts);
            let preflight = Preflight::of(&facts);
            let error = preflight.capacity(Snp, 1, None).unwrap_err().to_string();
            assert!(error.contains(cure) && preflight.backends[0] == best, "{error}");
        }
    }
}
