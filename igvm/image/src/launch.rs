//! All that one launch measures: the VM's initial memory (the *launch pages*) and each vCPU's first state (its
//! VMSA).
//!
//! A *variant* is an image's IGVM file for one platform (simulated or SEV-SNP) and one vCPU count.

use igvm::snp_defs::SevVmsa;
use sealroom_boot_layout::BootPlan;
use sealroom_boot_layout::machine::MAX_VCPUS;
use sealroom_boot_layout::memory::{
    BOOT_PLAN, COMMAND_LINE, CPUID, LAUNCH, PAGE_SIZE, PageBytes, RESET_PAGE, SECRETS,
};
use sealroom_util::Measurement;
use zerocopy::FromBytes;

use crate::digest::{self, Measured, VMSA_ADDRESS};
use crate::{IgvmError, ImageError, Platform, command_line, vmsa};

/// The content of the launch pages in RAM.
pub type LaunchRam = [u8; offset_in_ram(LAUNCH.end)];

/// Where an address of [`LAUNCH`] lies in a [`LaunchRam`].
#[expect(clippy::cast_possible_truncation, reason = "the region is tiny")]
pub(crate) const fn offset_in_ram(address: u64) -> usize {
    (address - LAUNCH.start) as usize
}

const COMMAND_LINE_PAGE: std::ops::Range<usize> =
    offset_in_ram(COMMAND_LINE)..offset_in_ram(BOOT_PLAN);

/// The pages and vCPUs of one variant of an image.
#[derive(Debug, Clone)]
pub struct Launch {
    ram: Box<LaunchRam>,
    reset_page: Box<PageBytes>,
    vcpus: u32,
    plan: BootPlan,
}

/// A page that a loader gives to the security processor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Page<'a> {
    /// Its guest-physical address.
    pub address: u64,
    /// What it holds.
    pub content: PageContent<'a>,
}

/// What a page holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PageContent<'a> {
    /// Measured bytes.
    Normal(&'a PageBytes),
    /// The guest's keys, which the security processor writes.
    Secrets,
    /// The CPUID table, which the loader writes and the security processor checks.
    Cpuid,
}

impl Launch {
    /// A launch of these pages on `vcpus` vCPUs, each in its reset state.
    pub fn new(ram: &LaunchRam, reset_page: &PageBytes, vcpus: u32) -> Result<Self, IgvmError> {
        if !(1..=MAX_VCPUS).contains(&vcpus) {
            return Err(IgvmError::Vcpus(vcpus));
        }
        let (plan, _) = BootPlan::read_from_prefix(&ram[offset_in_ram(BOOT_PLAN)..])
            .ok()
            .filter(|(plan, _)| plan.magic == BootPlan::MAGIC)
            .ok_or(IgvmError::Expected("a boot plan of this version"))?;
        Ok(Self { ram: Box::new(*ram), reset_page: Box::new(*reset_page), vcpus, plan })
    }

    /// The launch pages in RAM.
    pub fn ram(&self) -> &LaunchRam {
        &self.ram
    }

    /// The page with the reset vector.
    pub fn reset_page(&self) -> &PageBytes {
        &self.reset_page
    }

    /// The number of vCPUs.
    pub fn vcpus(&self) -> u32 {
        self.vcpus
    }

    /// Where the boot stub (the image's firmware) expects the hints (the RAM size and the TSC rate), the kernel and
    /// the initrd.
    pub fn plan(&self) -> &BootPlan {
        &self.plan
    }

    /// The platform that the measured flag names.
    pub fn platform(&self) -> Platform {
        if self.plan.is_snp() { Platform::Snp } else { Platform::Simulated }
    }

    /// The pages, in the order of measurement. The VMSAs follow them.
    pub fn pages(&self) -> impl Iterator<Item = Page<'_>> {
        LAUNCH.pages().zip(self.ram.as_chunks().0).chain([(RESET_PAGE, self.reset_page())]).map(
            |(address, bytes)| Page {
                address,
                content: match address {
                    SECRETS => PageContent::Secrets,
                    CPUID => PageContent::Cpuid,
                    _ => PageContent::Normal(bytes),
                },
            },
        )
    }

    /// The first state of each vCPU.
    pub fn vmsas(&self) -> impl Iterator<Item = SevVmsa> {
        (0..self.vcpus).map(vmsa::of_vcpu)
    }

    /// How many bytes the security processor measures, VMSAs included.
    pub fn measured_bytes(&self) -> u64 {
        LAUNCH.size() + PAGE_SIZE + u64::from(self.vcpus) * PAGE_SIZE
    }

    /// The launch digest.
    pub fn measurement(&self) -> Measurement {
        self.measure(self.vmsas())
    }

    /// The launch digest on a host that starts the vCPUs with other SEV features than ours.
    pub fn measurement_with_features(&self, features: u64) -> Measurement {
        self.measure(self.vmsas().map(|vmsa| SevVmsa { sev_features: features.into(), ..vmsa }))
    }

    /// The launch digest of these pages on other vCPUs than the image's: `count` of them, with this
    /// CPU `signature` in RDX.
    pub fn measurement_with_vcpus(&self, count: u32, signature: Option<u32>) -> Measurement {
        let changed =
            |vmsa: SevVmsa| SevVmsa { rdx: signature.map_or(vmsa.rdx, u64::from), ..vmsa };
        self.measure((0..count).map(vmsa::of_vcpu).map(changed))
    }

    /// The kernel's command line for the `snp-ovmf` backend, whose devices are on PCI and whose
    /// console is for reading.
    pub fn bring_up_command_line(&self) -> String {
        command_line::for_bring_up(&self.command_line())
    }

    /// The kernel's command line, without the room for the stub's TSC parameter.
    pub fn command_line(&self) -> String {
        let line = String::from_utf8_lossy(&self.ram[COMMAND_LINE_PAGE]);
        line.trim_end_matches('\0').trim_start_matches(' ').to_owned()
    }

    /// The same launch with another command line, and so another digest.
    pub fn with_command_line(mut self, words: &str) -> Result<Self, ImageError> {
        let line = command_line::lay_out(words)?;
        let page = &mut self.ram[COMMAND_LINE_PAGE];
        page.fill(0);
        page[..line.len()].copy_from_slice(line.as_bytes());
        Ok(self)
    }

    /// The variant that shows its boot on the console. Its guest never attests to the verifier, so it can be given
    /// no secret, whatever a policy says.
    pub fn verbose(self) -> Result<Self, ImageError> {
        let line = command_line::verbose(&self.command_line());
        self.with_command_line(&line)
    }

    fn measure(&self, vmsas: impl Iterator<Item = SevVmsa>) -> Measurement {
        let pages = self.pages().map(|page| match page.content {
            PageContent::Normal(bytes) => (page.address, Measured::Normal(bytes)),
            PageContent::Secrets => (page.address, Measured::Secrets),
            PageContent::Cpuid => (page.address, Measured::Cpuid),
        });
        let vmsas: Vec<PageBytes> = vmsas.map(|vmsa| zerocopy::transmute!(vmsa)).collect();
        let vmsas = vmsas.iter().map(|vmsa| (VMSA_ADDRESS, Measured::Vmsa(vmsa)));
        digest::extend(digest::START, pages.chain(vmsas))
    }
}
