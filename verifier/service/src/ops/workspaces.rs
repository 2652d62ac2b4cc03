//! Operations on workspaces: encrypted copies of `/workspace` that outlive a sandbox. One sandbox
//! at a time holds a workspace's lease, which it takes when a client claims it.

use sealroom_audit::record::WorkspaceVersion;
use sealroom_identity::WorkspaceName;
use sealroom_proto::SecretValue;
use sealroom_util::{Sha256Digest, Timestamp};

use super::Verifier;
use crate::access::{Action, Caller, GuestConnection, LeaseHolder, Purpose};
use crate::error::Error;
use crate::store::{Tx, Workspace};

const PAGE_SIZE: usize = 200;

impl Verifier {
    pub(crate) fn open_workspace(
        &self,
        connection: &GuestConnection,
        now: Timestamp,
    ) -> Result<(Workspace, SecretValue), Error> {
        let release = self.for_guest(connection, "OpenWorkspace", None, now, |connection| {
            self.store.write(now, |tx| {
                tx.workspaces().open(&self.claimed(tx, connection)?.authorise_lease_holder(tx)?)
            })
        })?;
        Ok((release.workspace.clone(), self.vault.open_workspace_key(&release)?))
    }

    pub(crate) fn close_workspace(
        &self,
        connection: &GuestConnection,
        now: Timestamp,
    ) -> Result<(), Error> {
        self.saving(connection, "CloseWorkspace", now, |tx, holder| {
            tx.confirmations().confirm_closing(holder.guest.attested().sandbox_id())
        })
    }

    pub(crate) fn commit_workspace(
        &self,
        connection: &GuestConnection,
        hash: Sha256Digest,
        is_checkpoint: bool,
        now: Timestamp,
    ) -> Result<(), Error> {
        self.saving(connection, "CommitWorkspace", now, |tx, holder| {
            tx.workspaces().commit(holder, hash, is_checkpoint)
        })
    }

    fn saving(
        &self,
        connection: &GuestConnection,
        operation: &str,
        now: Timestamp,
        work: impl FnOnce(&Tx<'_>, &LeaseHolder) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.for_guest(connection, operation, None, now, |connection| {
            let write = |tx: &Tx<'_>| {
                let guest =
                    connection.authorise_for(Purpose::Ending, tx, &self.appraiser, &self.anchor)?;
                work(tx, &guest.authorise_claim(tx)?.authorise_lease_holder(tx)?)
            };
            self.store.write(now, write).map(drop)
        })
    }

    pub(crate) fn workspace(
        &self,
        caller: &Caller,
        name: &WorkspaceName,
        now: Timestamp,
    ) -> Result<Workspace, Error> {
        self.store.read(now, |tx| {
            let workspace = tx.workspaces().get(name)?;
            caller
                .authorise(tx, Action::ManageWorkspaces(&tx.workloads().get(&workspace.workload)?))
                .map(|_| workspace)
        })
    }

    /// One page, and the name after which the next begins.
    pub(crate) fn workspaces(
        &self,
        caller: &Caller,
        after: Option<&WorkspaceName>,
        now: Timestamp,
    ) -> Result<(Vec<Workspace>, Option<WorkspaceName>), Error> {
        self.store.read(now, |tx| {
            let mut page = Vec::new();
            let mut after = after.cloned();
            // A page never ends at a name that the caller may not see.
            loop {
                let batch = tx.workspaces().list(after.as_ref(), PAGE_SIZE)?;
                let Some(last) = batch.last() else { return Ok((page, None)) };
                after = Some(last.name.clone());
                for workspace in batch {
                    match caller.authorise(
                        tx,
                        Action::ManageWorkspaces(&tx.workloads().get(&workspace.workload)?),
                    ) {
                        Ok(_) => page.push(workspace),
                        Err(Error::Denied(_)) => {}
                        Err(error) => return Err(error),
                    }
                }
                if page.len() >= PAGE_SIZE {
                    let next = page.last().map(|last| last.name.clone());
                    return Ok((page, next));
                }
            }
        })
    }

    pub(crate) fn delete_workspace(
        &self,
        caller: &Caller,
        name: &WorkspaceName,
        now: Timestamp,
    ) -> Result<Workspace, Error> {
        let deleted = self.store.write(now, |tx| {
            let workspace = tx.workspaces().get(name)?;
            let permit = caller.authorise(
                tx,
                Action::ManageWorkspaces(&tx.workloads().get(&workspace.workload)?),
            )?;
            tx.workspaces().delete(&permit, &workspace).map(|()| workspace)
        });
        let deleted = deleted?.into_inner();
        self.store.purge().map(|()| deleted)
    }

    pub(crate) fn recover_workspace(
        &self,
        caller: &Caller,
        name: &WorkspaceName,
        version: WorkspaceVersion,
        labels: sealroom_rules::Labels,
        now: Timestamp,
    ) -> Result<Workspace, Error> {
        self.administer(caller, now, |tx, permit| {
            tx.workspaces()
                .recover(permit, &tx.workspaces().get(name)?, version, labels)
                .and_then(|()| tx.workspaces().get(name))
        })
    }
}
