//! A name for each measured page.

use sealroom_boot_layout::memory::{
    ACPI, BOOT_PARAMS, BOOT_PLAN, CC_BLOB, COMMAND_LINE, CPUID, PDPT, PML4, RESET_PAGE, SECRETS,
    STACK, STUB,
};
use sealroom_image::digest::VMSA_ADDRESS;
use sealroom_image::{Launch, PageContent};
use serde::{Serialize, Serializer};
use zerocopy::IntoBytes;

use crate::Sha384Digest;

/// One page in a launch digest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct MeasuredPage {
    /// Its guest-physical address.
    #[serde(serialize_with = "as_hex")]
    pub address: u64,
    /// `normal`, `secrets`, `cpuid` or `vmsa`.
    #[serde(rename = "type")]
    pub kind: &'static str,
    /// What it is for.
    pub role: &'static str,
    /// The hash that enters the digest, unless only the address does.
    pub sha384: Option<Sha384Digest>,
    /// The parts outside the page whose hashes it holds.
    pub pins: &'static [&'static str],
}

/// In the order of measurement.
pub(crate) fn of(launch: &Launch) -> impl Iterator<Item = MeasuredPage> {
    let pages = launch.pages().map(|page| {
        let (kind, sha384) = match page.content {
            PageContent::Normal(bytes) => ("normal", Some(Sha384Digest::of(bytes))),
            PageContent::Secrets => ("secrets", None),
            PageContent::Cpuid => ("cpuid", None),
        };
        let pins: &[_] = match page.address {
            BOOT_PLAN => &["kernel", "initrd"],
            COMMAND_LINE => &["root"],
            _ => &[],
        };
        MeasuredPage { address: page.address, kind, role: role(page.address), sha384, pins }
    });
    pages.chain(launch.vmsas().map(|vmsa| MeasuredPage {
        address: VMSA_ADDRESS,
        kind: "vmsa",
        role: "vCPU state",
        sha384: Some(Sha384Digest::of(vmsa.as_bytes())),
        pins: &[],
    }))
}

fn role(address: u64) -> &'static str {
    match address {
        _ if (STACK.start..STACK.end).contains(&address) => "stub's stack",
        _ if (STUB.start..STUB.end).contains(&address) => "boot stub",
        PML4 | PDPT => "page table",
        BOOT_PARAMS => "boot parameters",
        COMMAND_LINE => "command line",
        BOOT_PLAN => "boot plan",
        ACPI => "ACPI tables",
        CC_BLOB => "CC blob",
        SECRETS => "guest's keys",
        CPUID => "CPUID table",
        RESET_PAGE => "reset vector",
        _ => "unknown",
    }
}

pub(crate) fn as_hex<S: Serializer>(address: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{address:#x}"))
}
