//! The verifier's part in a sealed workspace (an encrypted copy of `/workspace` that outlives its sandbox): its
//! key, and which version is the current one.

use std::sync::Arc;

use sealroom_proto::v1::close_workspace_response::Decision as Closing;
use sealroom_proto::v1::commit_workspace_response::Decision as Commit;
use sealroom_proto::v1::open_workspace_response::Decision as Opening;
use sealroom_proto::{SecretValue, v1};
use sealroom_util::Sha256Digest;

use super::link::no_answer;
use super::{LinkError, Verifier, undecided};

impl Verifier {
    /// Returns the workspace's record, its key, and the lease: the number of the first version that this sandbox
    /// writes. Its data-classification labels, which restrict egress, apply before this returns.
    pub(crate) async fn open_workspace(
        &self,
    ) -> Result<(v1::Workspace, SecretValue, u64), LinkError> {
        let answer = self.priority_call(|client| client.ask(&v1::OpenWorkspaceRequest {})).await?;
        let opened = match answer.decision.ok_or_else(undecided)? {
            Opening::Opened(opened) => opened,
            Opening::Refused(reason) => return Err(LinkError::Refused(reason)),
        };
        let (workspace, key) = opened.workspace.zip(opened.key).ok_or_else(undecided)?;
        let labels = workspace
            .data_labels
            .iter()
            .map(|label| label.parse())
            .collect::<Result<_, _>>()
            .map_err(no_answer)?;
        self.policy.send_modify(|policy| Arc::make_mut(policy).update(None, labels));
        Ok((workspace, key, opened.lease))
    }

    /// Announces a final save, so that the next sandbox waits for it. Fails if the workspace can no
    /// longer be saved.
    pub(crate) async fn close_workspace(&self) -> Result<(), LinkError> {
        let answer = self.priority_call(|client| client.ask(&v1::CloseWorkspaceRequest {}));
        match answer.await?.decision.ok_or_else(undecided)? {
            Closing::Closing(_) => Ok(()),
            Closing::Refused(reason) => Err(LinkError::Refused(reason)),
        }
    }

    /// After [`LinkError::NoAnswer`], the version may or may not be committed.
    pub(crate) async fn commit_workspace(
        &self,
        hash: Sha256Digest,
        is_checkpoint: bool,
    ) -> Result<(), LinkError> {
        let request = &v1::CommitWorkspaceRequest { hash: hash.to_string(), is_checkpoint };
        let answer = self.priority_call(|client| client.ask(request));
        match answer.await?.decision.ok_or_else(undecided)? {
            Commit::Committed(_) => Ok(()),
            Commit::Refused(reason) => Err(LinkError::Refused(reason)),
        }
    }
}
