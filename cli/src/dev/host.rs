//! Which backend (way of running VMs) the local hostd of `sealroom dev` uses, and with which
//! programs.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use clap::Args;
use sealroom_appraisal::Tcb;
use sealroom_image::{Backend, Platform};
use serde::{Deserialize, Serialize};

use super::stack::text;
use crate::programs::{installed_file, programs};

const QEMU: &str = "qemu-system-x86_64";

#[derive(Args, Clone)]
pub(crate) struct HostArgs {
    /// The backend: emulated, kvm, snp or snp-ovmf. It is an error if this machine cannot run it
    #[arg(long, env = "SEALROOM_BACKEND", value_name = "NAME")]
    pub(crate) backend: Option<Backend>,
    /// The QEMU to run [default: qemu-system-x86_64 in PATH]
    #[arg(long, value_name = "FILE")]
    qemu: Option<PathBuf>,
    /// The simulated security processor to run [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    simulator: Option<PathBuf>,
    /// For snp-ovmf, an AmdSev build of OVMF
    #[arg(long, value_name = "FILE", default_value = "/usr/share/ovmf/OVMF.amdsev.fd")]
    pub(crate) ovmf: PathBuf,
}

/// What `sealroom-hostd check` says.
#[derive(Deserialize)]
pub(crate) struct HostCheck {
    pub(crate) backends: Vec<Backend>,
    pub(crate) findings: Vec<Finding>,
    /// `None` without SEV-SNP firmware.
    pub(crate) patch_levels: Option<PatchLevels>,
}

#[derive(Deserialize)]
pub(crate) struct PatchLevels {
    /// The family, the model and the stepping.
    pub(crate) cpuid: [u8; 3],
    pub(crate) current: Tcb,
    pub(crate) reported: Tcb,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Finding {
    pub(crate) name: String,
    pub(crate) found: String,
    #[serde(rename = "cure")]
    pub(crate) fix: Option<String>,
    pub(crate) needed_by: Vec<Backend>,
}

impl HostCheck {
    pub(crate) fn of_this_machine() -> anyhow::Result<Self> {
        let hostd = installed_file("sealroom-hostd")?;
        let output = Command::new(&hostd)
            .arg("check")
            .output()
            .with_context(|| format!("cannot start {}", hostd.display()))?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    /// Fails if a problem blocks `backend`, and lists the fix for each.
    pub(crate) fn require(&self, backend: Backend) -> anyhow::Result<()> {
        let needed = self.findings.iter().filter(|it| it.needed_by.contains(&backend));
        let faults: String = needed
            .filter_map(|it| Some(format!("\n  {}: {}; {}", it.name, it.found, it.fix.as_ref()?)))
            .collect();
        ensure!(faults.is_empty(), "this machine cannot run the backend {backend}:{faults}");
        Ok(())
    }
}

impl HostArgs {
    /// The backend that was asked for, or else the best simulated one.
    pub(super) fn choose(&self) -> anyhow::Result<Backend> {
        let mut host_check = HostCheck::of_this_machine()?;
        let mut fitting = host_check
            .backends
            .iter()
            .filter(|it| it.platform() == Platform::Simulated && self.qemu.is_none());
        let backend = self.backend.or(fitting.next().copied()).unwrap_or(Backend::Emulated);
        host_check.findings.retain(|finding| finding.name != "qemu" || self.qemu.is_none());
        host_check.require(backend).map(|()| backend)
    }

    /// The table `[backend]` of `hostd.toml`.
    pub(super) fn settings(&self, backend: Backend) -> anyhow::Result<toml::Table> {
        let absolute = |path: &Path| anyhow::Ok(text(&std::path::absolute(path)?)?.to_owned());
        let own = |name| absolute(&programs()?.join(name));
        let qemu = self.qemu.as_deref().map_or(Ok(QEMU.to_owned()), absolute)?;
        let simulator =
            self.simulator.as_deref().map_or_else(|| own("sealroom-simulator"), absolute)?;
        let [qemu, vmm, simulator, key, ovmf] = [
            ("qemu", qemu),
            ("vmm", own("sealroom-vmm")?),
            ("simulator", simulator),
            ("simulator_key", "simulator.key".to_owned()),
            ("ovmf", absolute(&self.ovmf)?),
        ]
        .map(|(name, path)| (name.to_owned(), toml::Value::from(path)));
        let settings = match backend {
            Backend::Kvm => vec![vmm, simulator, key],
            Backend::Snp => vec![vmm],
            Backend::SnpOvmf => vec![qemu, ovmf],
            _ => vec![qemu, simulator, key],
        };
        Ok(toml::Table::from_iter([(backend.to_string(), toml::Table::from_iter(settings).into())]))
    }
}
