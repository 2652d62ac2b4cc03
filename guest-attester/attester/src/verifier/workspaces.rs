//! The verifier's part in a sealed workspace: its key, and which version is the current one.

use std::sync::Arc;

use sealroom_proto::{SecretValue, v1};
use sealroom_util::Sha256Digest;

use super::link::no_answer;
use super::{LinkError, Verifier, undecided};

fn unless(refused: String) -> Result<(), LinkError> {
    if refused.is_empty() { Ok(()) } else { Err(LinkError::Refused(refused)) }
}

impl Verifier {
    /// Returns its key and its lease too. Its labels are in force by then.
    pub(crate) async fn open_workspace(
        &self,
    ) -> Result<(v1::Workspace, SecretValue, u64), LinkError> {
        let answer = self
            .own_call(|mut client| async move {
                client.open_workspace(v1::OpenWorkspaceRequest {}).await
            })
            .await?;
        unless(answer.refused)?;
        let (workspace, key) = answer.workspace.zip(answer.key).ok_or_else(undecided)?;
        let labels = workspace
            .data_labels
            .iter()
            .map(|label| label.parse())
            .collect::<Result<_, _>>()
            .map_err(no_answer)?;
        self.policy.send_modify(|policy| Arc::make_mut(policy).update(None, labels));
        Ok((workspace, key, answer.lease))
    }

    /// Has whoever wants the workspace wait, and fails if it can no longer be saved.
    pub(crate) async fn close_workspace(&self) -> Result<(), LinkError> {
        let answer = self.own_call(|mut client| async move {
            client.close_workspace(v1::CloseWorkspaceRequest {}).await
        });
        unless(answer.await?.refused)
    }

    /// With no answer, it may or may not be committed.
    pub(crate) async fn commit_workspace(
        &self,
        hash: Sha256Digest,
        is_checkpoint: bool,
    ) -> Result<(), LinkError> {
        let request = &v1::CommitWorkspaceRequest { hash: hash.to_string(), is_checkpoint };
        unless(
            self.own_call(
                |mut client| async move { client.commit_workspace(request.clone()).await },
            )
            .await?
            .refused,
        )
    }
}
