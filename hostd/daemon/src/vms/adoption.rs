//! Taking over the VMs that an earlier hostd left running.
//!
//! Each VM has a supervisor process that outlives hostd, and a record on disk of the client that has it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use anyhow::Context;
use tokio::io::AsyncWriteExt;

use super::registry::Vms;
use super::supervisors::{PREFIX, STOP_DEADLINE};
use super::vm::{Assignment, RECORD, RECORD_VERSION, Record, Vm};
use crate::backend::Settings;
use crate::capacity::Amounts;
use crate::sockets;
use crate::supervisor::protocol::{CONTROL, STOP, SUPERVISOR_SOCKET};
use crate::sync::lock;
use crate::tenant::Tenant;

impl Vms {
    /// Adopts the VMs that an earlier hostd left in `folder`, and cleans up those that have ended.
    pub(crate) async fn open(
        folder: PathBuf,
        backend: Settings,
        limits: Amounts,
        tenants: &[Arc<Tenant>],
    ) -> anyhow::Result<Arc<Self>> {
        let vms = Arc::new(Self::new(folder, backend, limits)?);
        vms.adopt(tenants).await?;
        vms.ledger.keep_only(&vms.all().iter().map(|vm| vm.name.as_str()).collect());
        Ok(vms)
    }

    async fn adopt(self: &Arc<Self>, tenants: &[Arc<Tenant>]) -> anyhow::Result<()> {
        for entry in fs::read_dir(&self.supervisors.folder)? {
            let entry = entry?;
            if !entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()) {
                continue;
            }
            let folder = entry.path();
            match (
                sockets::connect(&folder.join(SUPERVISOR_SOCKET), CONTROL).await,
                recorded(&folder, tenants)
                    .with_context(|| folder.join(RECORD).display().to_string())?,
            ) {
                (Ok(control), Some(vm)) => {
                    vm.keep.notify_one();
                    lock(&self.table).vms.push(Arc::clone(&vm));
                    let vms = Arc::clone(self);
                    let adopted = Arc::clone(&vm);
                    tokio::spawn(async move {
                        vms.mark_ended(&adopted, vms.follow(&adopted, control).await).await
                    });
                    drop(tokio::time::timeout(STOP_DEADLINE, vm.launched()).await);
                    tracing::info!(sandbox = ?vm.id.get(), "adopted a running VM");
                    continue;
                }
                // No client had it yet, or its tenant has been removed from the configuration.
                (Ok(mut control), None) => {
                    drop(control.write_u8(STOP).await);
                    drop(
                        tokio::time::timeout(
                            STOP_DEADLINE,
                            tokio::io::copy(&mut control, &mut tokio::io::sink()),
                        )
                        .await,
                    );
                }
                // Its supervisor has exited, perhaps with this connection waiting.
                (Err(error), _)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::NotFound
                            | io::ErrorKind::ConnectionRefused
                            | io::ErrorKind::ConnectionReset
                            | io::ErrorKind::BrokenPipe
                    ) => {}
                (Err(error), _) => return Err(error.into()),
            }
            self.supervisors.clear(&folder).await;
        }
        Ok(())
    }
}

/// An unreadable record is an error: treating it as absent would stop a client's sandbox.
fn recorded(folder: &Path, tenants: &[Arc<Tenant>]) -> anyhow::Result<Option<Arc<Vm>>> {
    let bytes = match fs::read(folder.join(RECORD)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes?,
    };
    let record: Record = match serde_json::from_slice(&bytes) {
        // hostd died as it wrote this, and so before it answered the client.
        Err(error) if error.is_eof() => return Ok(None),
        record => record?,
    };
    anyhow::ensure!(
        record.version == RECORD_VERSION,
        "expected version {RECORD_VERSION}, found {}",
        record.version
    );
    let tenant = tenants.iter().find(|tenant| tenant.config.anchor.key.id() == record.tenant);
    Ok(tenant.map(|tenant| {
        Vm::new(
            Arc::clone(tenant),
            folder.to_owned(),
            record.shape,
            Assignment::Client(record.owner),
        )
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_missing_or_cut_record_means_that_nobody_has_the_vm() {
        let folder = tempfile::tempdir().unwrap();
        let owner = r#""owner": { "client": "a", "request_id": "" }, "shape": { "vcpus": 1, "memory_mib": 1 }"#;
        let newer = format!(r#"{{ "version": 2, "tenant": "{}", {owner} }}"#, "0".repeat(64));
        assert!(recorded(folder.path(), &[]).unwrap().is_none());
        for (text, is_absent) in [("", true), (&newer[..20], true), (&newer, false), ("]", false)] {
            fs::write(folder.path().join(RECORD), text).unwrap();
            assert_eq!(recorded(folder.path(), &[]).is_ok(), is_absent, "{text}");
        }
    }
}
