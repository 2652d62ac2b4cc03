//! `usage.json`: what each tenant's sandboxes have used, since this host was set up.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Context, ensure};
use sealroom_qemu::Shape;
use sealroom_util::file;
use serde::{Deserialize, Serialize};

use crate::supervisor::protocol::Reading;
use crate::sync::lock;

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 64 << 20;

pub(crate) struct Ledger {
    path: PathBuf,
    usage: Mutex<UsageFile>,
    saved: Mutex<Vec<u8>>,
}

#[derive(Default, Serialize, Deserialize)]
struct UsageFile {
    version: u32,
    tenants: BTreeMap<String, Totals>,
    /// How far each VM has been counted. Saved with the totals, so a crash counts nothing twice.
    counted: BTreeMap<String, Reading>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub(crate) cpu_seconds: f64,
    pub(crate) vcpu_seconds: f64,
    pub(crate) memory_mib_seconds: f64,
}

impl Ledger {
    pub(crate) fn open(path: PathBuf) -> anyhow::Result<Self> {
        let usage = match path.try_exists()? {
            true => serde_json::from_slice(&file::read(&path, MAX_BYTES)?)
                .with_context(|| path.display().to_string())?,
            false => UsageFile { version: VERSION, ..UsageFile::default() },
        };
        ensure!(
            usage.version == VERSION,
            "{}: expected version {VERSION}, found {}",
            path.display(),
            usage.version
        );
        Ok(Self { path, usage: Mutex::new(usage), saved: Mutex::default() })
    }

    /// Bills `tenant` for the VM's processor time since its last reading. `held` is the VM's size
    /// if a client has it: its vCPUs and memory are then billed for that period too.
    pub(crate) fn count(&self, vm: &str, tenant: &str, held: Option<Shape>, now: Reading) {
        let usage = &mut *lock(&self.usage);
        let counted = usage.counted.entry(vm.to_owned()).or_default();
        let advance = |mark: &mut u64, to: u64| {
            to.saturating_sub(std::mem::replace(mark, to.max(*mark))) as f64 / 1000.0
        };
        let cpu = advance(&mut counted.cpu_millis, now.cpu_millis);
        let age = advance(&mut counted.age_millis, now.age_millis);
        let totals = usage.tenants.entry(tenant.to_owned()).or_default();
        totals.cpu_seconds += cpu;
        if let Some(shape) = held {
            totals.vcpu_seconds += age * f64::from(shape.vcpus);
            totals.memory_mib_seconds += age * f64::from(shape.memory_mib);
        }
    }

    /// Forgets how far an ended VM was counted. Its tenant's totals stay.
    pub(crate) fn close(&self, vm: &str) {
        lock(&self.usage).counted.remove(vm);
    }

    pub(crate) fn keep_only(&self, vms: &HashSet<&str>) {
        lock(&self.usage).counted.retain(|vm, _| vms.contains(vm.as_str()));
    }

    pub(crate) fn totals(&self, tenant: &str) -> Totals {
        lock(&self.usage).tenants.get(tenant).copied().unwrap_or_default()
    }

    pub(crate) fn save(&self) -> anyhow::Result<()> {
        let mut saved = lock(&self.saved);
        let text = serde_json::to_vec_pretty(&*lock(&self.usage))?;
        if *saved != text {
            file::write_private(&self.path, &text)?;
            *saved = text;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_costs_only_processor_time_and_a_crash_counts_nothing_twice() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Ledger::open(folder.path().join("usage.json")).unwrap();
        let count = |ledger: &Ledger, is_held: bool, seconds: u64| {
            ledger.count(
                "vm",
                "a",
                is_held.then_some(Shape { vcpus: 2, memory_mib: 512, disk_mib: 0 }),
                Reading { cpu_millis: 500 * seconds, age_millis: 1000 * seconds },
            );
        };
        let crashing = open();
        count(&crashing, false, 10);
        count(&crashing, true, 20);
        crashing.save().unwrap();
        count(&crashing, true, 25);
        let next = open();
        count(&next, true, 30);
        count(&next, true, 29);
        assert_eq!(
            next.totals("a"),
            Totals { cpu_seconds: 15.0, vcpu_seconds: 40.0, memory_mib_seconds: 10_240.0 }
        );
    }
}
