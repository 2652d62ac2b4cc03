//! The table `[backend.NAME]` of `hostd.toml`.

use std::path::{Path, PathBuf};

use sealroom_identity::TrustBundle;
use sealroom_image::Backend;
use sealroom_util::EvidenceKind;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) enum Settings {
    Emulated {
        qemu: PathBuf,
        simulator: PathBuf,
        simulator_key: PathBuf,
    },
    Kvm {
        vmm: PathBuf,
        #[serde(default = "unused_uids")]
        first_uid: u32,
        simulator: PathBuf,
        simulator_key: PathBuf,
    },
    Snp {
        vmm: PathBuf,
        #[serde(default = "unused_uids")]
        first_uid: u32,
        id_blocks: Option<PathBuf>,
    },
    SnpOvmf {
        qemu: PathBuf,
        ovmf: PathBuf,
    },
}

/// Just above the range that systemd gives to containers.
fn unused_uids() -> u32 {
    0x7000_0000
}

impl Settings {
    pub(crate) fn backend(&self) -> Backend {
        match self {
            Self::Emulated { .. } => Backend::Emulated,
            Self::Kvm { .. } => Backend::Kvm,
            Self::Snp { .. } => Backend::Snp,
            Self::SnpOvmf { .. } => Backend::SnpOvmf,
        }
    }

    pub(crate) fn is_jailed(&self) -> bool {
        matches!(self, Self::Kvm { .. } | Self::Snp { .. })
    }

    /// Whether its guests give the kind of evidence that `trust` takes.
    pub(crate) fn serves(&self, trust: &TrustBundle) -> bool {
        let kind = match self {
            Self::Emulated { .. } | Self::Kvm { .. } => EvidenceKind::Simulated,
            Self::Snp { .. } => EvidenceKind::Amd,
            Self::SnpOvmf { .. } => EvidenceKind::BringUp,
        };
        kind == trust.evidence_kind()
    }

    /// Resolves relative paths against `folder`. A program's bare name is left for `PATH`, as a
    /// shell would.
    pub(crate) fn locate(&mut self, folder: &Path) {
        let (programs, file) = match self {
            Self::Emulated { qemu: vm, simulator, simulator_key }
            | Self::Kvm { vmm: vm, simulator, simulator_key, .. } => {
                (vec![vm, simulator], Some(simulator_key))
            }
            Self::Snp { vmm, id_blocks, .. } => (vec![vmm], id_blocks.as_mut()),
            Self::SnpOvmf { qemu, ovmf } => (vec![qemu], Some(ovmf)),
        };
        for path in programs.into_iter().filter(|path| path.components().count() > 1).chain(file) {
            *path = folder.join(&path);
        }
    }
}
