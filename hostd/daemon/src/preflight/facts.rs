//! Facts about this machine's hardware and kernel. A fact that cannot be read keeps its error.

use std::arch::x86_64::__cpuid;
use std::fs::{self, File};

use kvm_bindings::{KVM_CAP_VM_TYPES, KVM_X86_SNP_VM};
use serde::Serialize;
use sev::firmware::host::TcbVersion;

const ENCRYPTION_LEAF: u32 = 0x8000_001f;
const QEMU: &str = "qemu-system-x86_64";

pub(super) type Fact<T> = Result<T, String>;

#[derive(Clone)]
pub(crate) struct Facts {
    pub(super) processor: String,
    /// The processor's flags in `/proc/cpuinfo`, which omits features that the BIOS has disabled.
    pub(super) flags: Vec<String>,
    pub(super) has_snp: bool,
    /// The number of address space IDs below the BIOS's limit. Each SEV-SNP VM needs one.
    pub(super) asids: u32,
    pub(super) memory_mib: u32,
    pub(super) kernel: String,
    /// Whether KVM offers SEV-SNP VMs.
    pub(super) kvm: Fact<bool>,
    pub(super) sev: Fact<()>,
    pub(super) firmware: Fact<(u8, u8)>,
    pub(super) patch_levels: Option<PatchLevels>,
    pub(super) is_root: bool,
    pub(super) has_qemu: bool,
}

/// `sealroom doctor` compares these with the default policy, which hostd does not know.
#[derive(Clone, Serialize)]
pub(super) struct PatchLevels {
    /// The family, the model and the stepping.
    cpuid: [u8; 3],
    current: Tcb,
    reported: Tcb,
}

#[derive(Clone, Serialize)]
struct Tcb {
    fmc: Option<u8>,
    bootloader: u8,
    tee: u8,
    snp: u8,
    microcode: u8,
}

impl From<TcbVersion> for Tcb {
    fn from(TcbVersion { fmc, bootloader, tee, snp, microcode }: TcbVersion) -> Self {
        Self { fmc, bootloader, tee, snp, microcode }
    }
}

impl Facts {
    pub(crate) fn gather() -> std::io::Result<Self> {
        let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
        let field = |name| {
            cpuinfo
                .lines()
                .find_map(|line| line.split_once(':').filter(|(key, _)| key.trim() == name))
                .map_or("", |(_, value)| value.trim())
        };
        let encryption =
            Some(ENCRYPTION_LEAF).filter(|leaf| __cpuid(0x8000_0000).eax >= *leaf).map(__cpuid);
        let kvm = kvm_ioctls::Kvm::new().map(|kvm| {
            kvm.check_extension_raw(KVM_CAP_VM_TYPES.into()).max(0) & 1 << KVM_X86_SNP_VM != 0
        });
        let firmware = sev::firmware::host::Firmware::open()
            .map_err(text)
            .and_then(|mut it| it.snp_platform_status().map_err(text));
        let folders = std::env::var_os("PATH").unwrap_or_default();
        Ok(Self {
            processor: field("model name").to_owned(),
            flags: field("flags").split(' ').map(str::to_owned).collect(),
            has_snp: encryption.is_some_and(|leaf| leaf.eax & 1 << 4 != 0),
            asids: encryption.map_or(0, |leaf| leaf.edx.saturating_sub(1).min(leaf.ecx)),
            memory_mib: (rustix::system::sysinfo().totalram >> 20).try_into().unwrap_or(u32::MAX),
            kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
            kvm: kvm.map_err(text),
            sev: File::options().read(true).write(true).open("/dev/sev").map(drop).map_err(text),
            patch_levels: firmware.as_ref().ok().map(|status| PatchLevels {
                cpuid: ["cpu family", "model", "stepping"]
                    .map(|name| field(name).parse().unwrap_or(0)),
                current: status.platform_tcb_version.into(),
                reported: status.reported_tcb_version.into(),
            }),
            firmware: firmware.map(|status| status.version),
            is_root: rustix::process::geteuid().is_root(),
            has_qemu: std::env::split_paths(&folders).any(|folder| folder.join(QEMU).is_file()),
        })
    }
}

fn text(error: impl std::fmt::Display) -> String {
    error.to_string()
}
