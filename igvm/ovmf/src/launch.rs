//! The order in which each VMM has pages measured.

use std::iter;

use sealroom_boot_layout::memory::{PageBytes, RESET_VECTOR};
use sealroom_image::digest::{self, Measured, VMSA_ADDRESS};
use sealroom_util::Measurement;

use crate::firmware::{Kind, Section};
use crate::{Firmware, KernelHashes, MAX_VCPUS, Machine, OvmfError, Vmm};

/// Firmware, and the kernel that it is to accept.
#[derive(Debug, Clone)]
pub struct Launch {
    firmware: Firmware,
    rom: Measurement,
    hashes: Option<PageBytes>,
}

impl Launch {
    /// `rom` is the firmware's [`rom_digest`](crate::rom_digest).
    ///
    /// A kernel is refused if the firmware would leave it out of the digest.
    pub fn new(
        firmware: Firmware,
        rom: Measurement,
        kernel: Option<KernelHashes>,
    ) -> Result<Self, OvmfError> {
        let hashes = kernel.map(|kernel| firmware.hash_table_offset().map(|at| kernel.page(at)));
        Ok(Self { hashes: hashes.transpose()?, firmware, rom })
    }

    /// The launch digest on `machine`.
    pub fn measurement(&self, machine: Machine) -> Result<Measurement, OvmfError> {
        if !(1..=MAX_VCPUS).contains(&machine.vcpus) {
            return Err(OvmfError::Vcpus(machine.vcpus));
        }
        Ok(with_vcpus(self.after_sections(machine.vmm), &self.firmware, machine))
    }

    /// Looks for a machine that gives the digest `expected` and differs from `machine` in one
    /// input: a feature bit, the VMM or its CPU type, or the number of vCPUs.
    pub fn explain(&self, machine: Machine, expected: Measurement) -> Option<Machine> {
        let usual = self.after_sections(machine.vmm);
        machine.neighbours().filter(|other| other.vcpus <= MAX_VCPUS).find(|other| {
            let start =
                if other.vmm == machine.vmm { usual } else { self.after_sections(other.vmm) };
            with_vcpus(start, &self.firmware, *other) == expected
        })
    }

    fn after_sections(&self, vmm: Vmm) -> Measurement {
        let mut sections = self.firmware.sections.clone();
        // The sort is stable: EC2 moves the CPUID page to the end, and nothing else moves.
        sections.sort_by_key(|section| vmm == Vmm::Ec2 && section.kind == Kind::Cpuid);
        let pages = sections.into_iter().flat_map(|Section { kind, region }| {
            let page = match kind {
                Kind::Memory if vmm == Vmm::Gce => Measured::Unmeasured,
                Kind::Memory | Kind::SvsmCallingArea => Measured::Zero,
                Kind::Secrets => Measured::Secrets,
                Kind::Cpuid => Measured::Cpuid,
                Kind::KernelHashes => self.hashes.as_ref().map_or(Measured::Zero, Measured::Normal),
            };
            region.pages().zip(iter::repeat(page))
        });
        digest::extend(self.rom, pages)
    }
}

fn with_vcpus(digest: Measurement, firmware: &Firmware, machine: Machine) -> Measurement {
    let [first, others] = [RESET_VECTOR, firmware.reset_address].map(|entry| machine.vmsa(entry));
    let vmsas = (0..machine.vcpus).map(|index| if index == 0 { &first } else { &others });
    digest::extend(digest, vmsas.map(|vmsa| (VMSA_ADDRESS, Measured::Vmsa(vmsa))))
}
