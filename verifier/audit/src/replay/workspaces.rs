//! The rules for workspaces (encrypted copies of `/workspace` that outlive a sandbox): one sandbox
//! holds the lease at a time, and there is no rollback to an older version.

use std::io;

use sealroom_identity::{Role, SandboxId, WorkloadName, WorkspaceName};
use sealroom_rules::Labels;
use sealroom_util::{Sha256Digest, Timestamp};
use serde::{Deserialize, Serialize};

use super::guests::USERS;
use super::{Fault, Replay, broken, require};
use crate::record::{Event, WorkspaceVersion};

#[derive(Serialize, Deserialize)]
struct Workspace {
    workload: WorkloadName,
    holder: SandboxId,
    current: Option<WorkspaceVersion>,
    labels: Labels,
}

impl Workspace {
    fn advance(&mut self, next: WorkspaceVersion) -> Result<(), Fault> {
        require(
            self.current.replace(next).is_none_or(|before| before.number < next.number),
            "its version is not newer than the one before",
        )
    }
}

fn key(name: &WorkspaceName) -> Sha256Digest {
    Sha256Digest::of(name.as_str().as_bytes())
}

impl Replay {
    fn workspace(&self, name: &WorkspaceName) -> io::Result<Option<Workspace>> {
        Ok(self
            .workspaces
            .get(&key(name))?
            .map(|stored| serde_json::from_slice(&stored))
            .transpose()?
            .flatten())
    }

    fn keep_workspace(
        &mut self,
        name: &WorkspaceName,
        workspace: Option<Workspace>,
    ) -> Result<(), Fault> {
        let stored = serde_json::to_vec(&workspace).map_err(io::Error::from)?;
        Ok(self.workspaces.put(&key(name), &stored).map(drop)?)
    }

    /// Fails if the workspace is leased. `None` if no workspace has that name.
    fn free_workspace(
        &self,
        name: &WorkspaceName,
        workload: &WorkloadName,
        at: Timestamp,
    ) -> Result<Option<Workspace>, Fault> {
        let Some(workspace) = self.workspace(name)? else { return Ok(None) };
        require(workspace.workload == *workload, "its workspace is another workload's")?;
        require(!self.is_live(workspace.holder, at)?, "another sandbox held its workspace")?;
        Ok(Some(workspace))
    }

    pub(super) fn lease_workspace(
        &mut self,
        name: &WorkspaceName,
        workload: &WorkloadName,
        holder: SandboxId,
        at: Timestamp,
    ) -> Result<(), Fault> {
        require(
            !self.domain.workload(workload)?.definition.locked,
            "a locked workload has no workspace",
        )?;
        let (current, labels) = self
            .free_workspace(name, workload, at)?
            .map(|it| (it.current, it.labels))
            .unwrap_or_default();
        self.keep_workspace(
            name,
            Some(Workspace { workload: workload.clone(), holder, current, labels }),
        )
    }

    pub(super) fn use_workspace(
        &mut self,
        event: &Event,
        sandbox: SandboxId,
        labels: &Labels,
    ) -> Result<(), Fault> {
        let (Event::WorkspaceOpened { workspace: name, .. }
        | Event::WorkspaceSealed { workspace: name, .. }) = event
        else {
            return Ok(());
        };
        let workspace = self.workspace(name)?.filter(|it| it.holder == sandbox);
        let mut workspace =
            workspace.ok_or_else(|| broken("its sandbox did not hold the workspace"))?;
        require(
            workspace.labels.is_subset(labels),
            "its sandbox did not take the workspace's labels",
        )?;
        match event {
            Event::WorkspaceSealed { current, .. } => {
                workspace.advance(*current)?;
                self.keep_workspace(name, Some(Workspace { labels: labels.clone(), ..workspace }))
            }
            _ => require(
                matches!(event, Event::WorkspaceOpened { current, .. } if *current == workspace.current),
                "it opens another version than the current one",
            ),
        }
    }

    pub(super) fn change_workspace(&mut self, event: &Event, at: Timestamp) -> Result<(), Fault> {
        let (Event::WorkspaceRecovered { by, workload, workspace: name, .. }
        | Event::WorkspaceDeleted { by, workload, workspace: name }) = event
        else {
            return Ok(());
        };
        let mut workspace = self
            .free_workspace(name, workload, at)?
            .ok_or_else(|| broken("its workspace does not exist"))?;
        let administers = self.domain.authorise(by, USERS, at)?.label().role == Role::Administrator;
        if let Event::WorkspaceRecovered { current, labels, .. } = event {
            workspace.labels.extend(labels.iter().cloned());
            require(administers, "only an administrator may recover a workspace")?;
            return workspace
                .advance(*current)
                .and_then(|()| self.keep_workspace(name, Some(workspace)));
        }
        require(
            administers || self.domain.workload(workload)?.allows(&by.client),
            "its client may not use the workload",
        )?;
        self.keep_workspace(name, None)
    }
}
