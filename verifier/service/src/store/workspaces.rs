//! Workspaces (encrypted copies of `/workspace` that outlive a sandbox): each one's key, its
//! current version and its lease, which one sandbox holds at a time.

use sealroom_audit::record::{Event, WorkspaceVersion};
use sealroom_identity::{SandboxId, StorageToken, WorkloadName, WorkspaceName};
use sealroom_rules::Labels;
use sealroom_util::Sha256Digest;

use super::{Sandbox, Setup, Tx};
use crate::access::{LeaseHolder, Permit};
use crate::database::{Row, params};
use crate::error::Error;
use crate::vault::{Sealed, Vault};

#[derive(Debug, Clone)]
pub(crate) struct Workspace {
    pub(crate) name: WorkspaceName,
    pub(crate) workload: WorkloadName,
    /// Authorises writes to the workspace's storage on a host. It decrypts nothing.
    pub(crate) storage_token: StorageToken,
    /// The lease holder, while that sandbox is live or is saving the workspace for the last time.
    pub(crate) holder: Option<SandboxId>,
    pub(crate) is_closing: bool,
    /// The latest lease holder. It may commit even after its lifetime, until another sandbox takes
    /// the lease.
    pub(crate) latest_lease_holder: SandboxId,
    /// The settings of the sandbox that saved the current version.
    pub(crate) setup: Setup,
    /// Unix time, or 0 if unknown.
    pub(crate) saved_at: i64,
    /// The version number that the latest lease holder may write.
    pub(crate) lease: u64,
    pub(crate) current: Option<WorkspaceVersion>,
    pub(crate) labels: Labels,
    /// A restore may have lost its versions, so it must be recovered or deleted before it is used.
    is_in_doubt: bool,
}

/// A workspace key whose release to the lease holder has an audit record. Only this module makes
/// one.
pub(crate) struct KeyRelease {
    pub(crate) workspace: Workspace,
    sealed: Sealed,
}

impl KeyRelease {
    pub(crate) fn sealed(&self) -> &Sealed {
        &self.sealed
    }
}

impl Workspace {
    fn require_free(&self) -> Result<(), Error> {
        self.holder.map_or(Ok(()), |holder| {
            Err(Error::Conflict(format!(
                "workspace {} is held by sandbox {holder}{}",
                self.name,
                if self.is_closing { ", which is saving it" } else { "; pause or kill that first" }
            )))
        })
    }
}

pub(crate) struct Workspaces<'t, 'c> {
    pub(super) tx: &'t Tx<'c>,
}

impl Workspaces<'_, '_> {
    fn read_row(&self, row: &Row) -> Result<Workspace, Error> {
        let holder = self.tx.sandboxes().get(row.parsed("holder")?)?;
        let is_closing = self.tx.confirmations().is_closing(&holder)?;
        let is_live = !holder.revoked && !holder.has_expired(self.tx.now);
        Ok(Workspace {
            name: row.parsed("name")?,
            workload: row.parsed("workload")?,
            storage_token: row.parsed("shelf")?,
            holder: (is_live || is_closing).then_some(holder.id),
            is_closing,
            latest_lease_holder: holder.id,
            setup: row.json("setup")?,
            saved_at: row.get("saved_at")?,
            lease: row.get("lease")?,
            current: row.json("current_version")?,
            labels: row.json("data_labels")?,
            is_in_doubt: row.get("in_doubt")?,
        })
    }

    pub(crate) fn find(&self, name: &WorkspaceName) -> Result<Option<Workspace>, Error> {
        Ok(self
            .tx
            .rows("SELECT * FROM workspaces WHERE name = $1", params![name.as_str()], |row| {
                self.read_row(row)
            })?
            .pop())
    }

    pub(crate) fn get(&self, name: &WorkspaceName) -> Result<Workspace, Error> {
        self.find(name)?.ok_or_else(|| Error::NoWorkspace(name.to_string()))
    }

    pub(crate) fn list(
        &self,
        after: Option<&WorkspaceName>,
        limit: usize,
    ) -> Result<Vec<Workspace>, Error> {
        let query = "SELECT * FROM workspaces WHERE name > $1 ORDER BY name LIMIT $2";
        self.tx.rows(query, params![after.map_or("", WorkspaceName::as_str), limit], |row| {
            self.read_row(row)
        })
    }

    /// Takes the lease as part of a claim. The claim's audit record names the workspace.
    pub(crate) fn lease(
        &self,
        _: &Permit<'_>,
        vault: &Vault,
        name: &WorkspaceName,
        sandbox: &Sandbox,
    ) -> Result<(), Error> {
        let workload = &sandbox.workload.name;
        let holder = sandbox.id.to_string();
        match self.find(name)? {
            Some(other) if other.workload != *workload => Err(Error::Denied(format!(
                "workspace {name} belongs to another workload than {workload}"
            ))),
            Some(workspace) if workspace.is_in_doubt => Err(Error::Conflict(format!(
                "a restore may have lost versions of workspace {name}; recover or delete it first"
            ))),
            Some(workspace) => workspace.require_free().and_then(|()| {
                self.tx.execute(
                    "UPDATE workspaces SET holder = $2, lease = lease + 1 WHERE name = $1",
                    params![name.as_str(), holder],
                )
            }),
            None => {
                let storage_token = StorageToken::random().map_err(Error::internal)?;
                let row = params![
                    name.as_str(),
                    workload.as_str(),
                    storage_token.to_string(),
                    vault.new_workspace_key(name, storage_token)?.0,
                    holder
                ];
                self.tx.execute(
                    "INSERT INTO workspaces VALUES ($1, $2, $3, $4, $5, 1, 'null', '[]', 0, '{}', 0)",
                    row,
                )
            }
        }
        .map(drop)
    }

    pub(crate) fn open(
        &self,
        LeaseHolder { guest, workspace, .. }: &LeaseHolder,
    ) -> Result<KeyRelease, Error> {
        let labels = self.tx.data_labels().add(guest, workspace.labels.clone())?;
        let name = workspace.name.clone();
        let current = workspace.current;
        let sealed =
            Sealed(self.tx.value(
                "SELECT sealed_key FROM workspaces WHERE name = $1",
                params![name.as_str()],
            )?);
        self.tx.log().record(Event::WorkspaceOpened {
            workspace: name,
            current,
            appraisal: self.tx.appraisals().of_guest(guest)?,
        })?;
        Ok(KeyRelease { workspace: Workspace { labels, ..workspace.clone() }, sealed })
    }

    pub(crate) fn commit(
        &self,
        LeaseHolder { guest, workspace, .. }: &LeaseHolder,
        hash: Sha256Digest,
        is_checkpoint: bool,
    ) -> Result<(), Error> {
        let current = WorkspaceVersion { number: workspace.lease, hash };
        match workspace.current {
            // This is a retry whose first reply was lost, since no two uploads have the same hash.
            Some(committed) if committed.hash == hash => return Ok(()),
            Some(committed) if committed.number == current.number => {
                return Err(Error::Denied(
                    "this sandbox has already committed another version".to_owned(),
                ));
            }
            _ => {}
        }
        let labels = self.tx.data_labels().add(guest, workspace.labels.clone())?;
        self.tx.execute(
            "UPDATE workspaces SET current_version = $2, data_labels = $3, lease = $4, setup = $5, saved_at = $6 WHERE name = $1",
            params![
                workspace.name.as_str(),
                serde_json::to_string(&current)?,
                serde_json::to_string(&labels)?,
                workspace.lease + u64::from(is_checkpoint),
                serde_json::to_string(&guest.sandbox().map(|it| it.setup.clone()).unwrap_or_default())?,
                self.tx.now.unix()
            ],
        )?;
        self.tx
            .log()
            .record(Event::WorkspaceSealed {
                workspace: workspace.name.clone(),
                current,
                appraisal: self.tx.appraisals().of_guest(guest)?,
            })
            .map(drop)
    }

    pub(crate) fn recover(
        &self,
        permit: &Permit<'_>,
        workspace: &Workspace,
        current: WorkspaceVersion,
        labels: Labels,
    ) -> Result<(), Error> {
        workspace.require_free()?;
        let before = workspace.current.map_or(0, |it| it.number);
        if !(before + 1..=u32::MAX.into()).contains(&current.number) {
            return Err(Error::Invalid(format!(
                "expected a version after {before}, found {}; a rollback is refused",
                current.number
            )));
        }
        self.tx.execute(
            "UPDATE workspaces SET current_version = $2, lease = $3, data_labels = $4, in_doubt = 0 WHERE name = $1",
            params![workspace.name.as_str(), serde_json::to_string(&current)?, workspace.lease.max(current.number), serde_json::to_string(&(&workspace.labels | &labels))?],
        )?;
        let workload = workspace.workload.clone();
        let workspace = workspace.name.clone();
        self.tx
            .log()
            .record(Event::WorkspaceRecovered {
                by: permit.actor(),
                workload,
                workspace,
                current,
                labels,
            })
            .map(drop)
    }

    pub(crate) fn delete(&self, permit: &Permit<'_>, workspace: &Workspace) -> Result<(), Error> {
        workspace.require_free()?;
        self.tx
            .execute("DELETE FROM workspaces WHERE name = $1", params![workspace.name.as_str()])?;
        let workload = workspace.workload.clone();
        let workspace = workspace.name.clone();
        self.tx
            .log()
            .record(Event::WorkspaceDeleted { by: permit.actor(), workload, workspace })
            .map(drop)
    }
}
