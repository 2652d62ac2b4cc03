//! What the firmware's and the guest's codes mean. The numbers are those of `linux/psp-sev.h` and
//! `asm/sev-common.h`.

use std::{fmt, io};

use sealroom_boot_layout::{Refusal, ghcb};

pub(super) const INVALID_PARAMETER: u32 = 0x16;
/// This code and 0 both mean that the kernel failed, and not the firmware.
const NO_FIRMWARE_CALL: u32 = u32::MAX;

const RESET_HOST: &str = "the platform is in a bad state; reload kvm_amd and ccp, or reboot";
const BUG: &str = "the kernel and the firmware disagree; update both, and send us `sealroom doctor --launch --json`";

const FIRMWARE: [(u32, &str, &str); 22] = [
    (
        0x01,
        "INVALID_PLATFORM_STATE",
        "SEV-SNP is not initialised; check the BIOS settings with `sealroom doctor`",
    ),
    (0x02, "INVALID_GUEST_STATE", BUG),
    (0x03, "INVALID_CONFIG", "the BIOS has not set up SEV-SNP on every core and socket"),
    (0x04, "INVALID_LENGTH", BUG),
    (
        0x07,
        "POLICY_FAILURE",
        "the platform does not meet the guest policy, or the ID block names another policy",
    ),
    (0x08, "INACTIVE", BUG),
    (0x09, "INVALID_ADDRESS", BUG),
    (0x0a, "BAD_SIGNATURE", "the ID block's signature does not verify"),
    (
        0x0b,
        "BAD_MEASUREMENT",
        "the launch digest is not the ID block's; run `sealroom doctor --launch`",
    ),
    (0x0c, "ASID_OWNED", RESET_HOST),
    (
        0x0d,
        "INVALID_ASID",
        "the ASID is outside the range for SEV-SNP; check the BIOS's SEV-ES ASID limit",
    ),
    (0x0e, "WBINVD_REQUIRED", RESET_HOST),
    (0x0f, "DF_FLUSH_REQUIRED", RESET_HOST),
    (0x11, "INVALID_COMMAND", "the SEV firmware is too old for SEV-SNP; update it"),
    (0x13, "HWERROR_PLATFORM", "the security processor reports a hardware fault"),
    (0x14, "HWERROR_UNSAFE", "the security processor reports a hardware fault; reboot"),
    (0x15, "UNSUPPORTED", "the SEV firmware lacks a feature; update it"),
    (
        INVALID_PARAMETER,
        "INVALID_PARAM",
        "most likely the firmware refuses the CPUID table, even after its own corrections",
    ),
    (0x17, "RESOURCE_LIMIT", "the security processor has no room for another guest"),
    (0x19, "INVALID_PAGE_SIZE", BUG),
    (0x1a, "INVALID_PAGE_STATE", BUG),
    (
        0x20,
        "RMP_INIT_REQUIRED",
        "the reverse map table is not set up; check the BIOS's SNP memory coverage",
    ),
];

#[derive(Debug, thiserror::Error)]
pub(super) struct CommandError {
    pub(super) command: &'static str,
    pub(super) system: io::Error,
    pub(super) firmware: u32,
}

impl CommandError {
    pub(super) fn is_transient(&self) -> bool {
        matches!(self.system.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
    }
}

impl fmt::Display for CommandError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, system, firmware } = self;
        match FIRMWARE.iter().find(|(code, ..)| code == firmware) {
            Some((_, name, cause)) => write!(f, "the SEV firmware refuses {command} with {name}: {cause}"),
            None if ![0, NO_FIRMWARE_CALL].contains(firmware) => write!(f, "the SEV firmware refuses {command} with code {firmware:#x}"),
            None if *command == "INIT2" && system.kind() == io::ErrorKind::ResourceBusy => {
                f.write_str("no ASID is free: stop a confidential VM, or raise the BIOS's SEV-ES ASID limit")
            }
            None => write!(f, "KVM refuses {command}: {system}"),
        }
    }
}

/// Why a guest asked to be ended, from its GHCB MSR.
pub(crate) fn termination(request: u64) -> String {
    let set = request >> 12 & 0xf;
    let code = request >> 16 & 0xff;
    let cause = match (set, code) {
        (0, 0) => Some(
            "a general request, after a #VC that Linux cannot handle, such as for a page that is not validated",
        ),
        (0, 1) => Some("the guest and KVM share no GHCB version"),
        (0, 2) => Some(
            "the guest lacks an enabled SEV-SNP feature, or KVM lacks one that the guest needs",
        ),
        (1, 0) => Some("Linux cannot register its GHCB"),
        (1, 1) => Some("a page state change failed"),
        (1, 2) => Some("Linux cannot validate a page"),
        (1, 3) => Some("Linux does not run at VMPL 0"),
        (1, 4 | 5) => Some("Linux finds the CPUID table, or KVM's CPUID, unusable"),
        (ghcb::REASON_SET, _) => {
            Refusal::ALL.into_iter().find(|it| *it as u64 == code).map(Refusal::message)
        }
        _ => None,
    };
    format!(
        "it asked to be ended, for reason {set}:{code}: {}",
        cause.unwrap_or("no cause is known")
    )
}
