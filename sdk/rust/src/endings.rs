//! Ending a sandbox, and reporting which work was lost.
//!
//! A workspace is an encrypted ("sealed") copy of `/workspace` that outlives its sandbox. A
//! checkpoint saves it while the sandbox runs.

use std::fmt;
use std::time::Duration;

use sealroom_identity::{SandboxId, WorkspaceName};
use sealroom_proto::v1;
use sealroom_util::Printable;
use serde::Serialize;

use crate::link::call;
use crate::{Client, Error, ErrorKind, Party, SandboxInfo, Workspace};

/// A host must not be able to hold up a revocation.
const QUERY_DEADLINE: Duration = Duration::from_secs(3);

/// What has changed in a workspace since it was last saved.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Unsaved {
    /// The workspace.
    pub workspace: WorkspaceName,
    /// The last saved version, or 0 if it was never saved.
    pub version: u64,
    /// How many files and folders have changed. `None` if the sandbox did not say.
    pub count: Option<u64>,
    /// The paths of the first 10 changes.
    pub paths: Vec<String>,
    /// Why the latest automatic checkpoint failed, if it did.
    pub problem: Option<String>,
}

impl fmt::Display for Unsaved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { workspace, version, count, paths, problem } = self;
        write!(f, "Workspace {workspace} stays at version {version}. ")?;
        match count {
            Some(0) => f.write_str("Nothing was unsaved.")?,
            Some(count) => {
                let more = if *count > paths.len() as u64 { ", …" } else { "" };
                write!(
                    f,
                    "Unsaved changes are discarded ({count}): {}{more}",
                    Printable(&paths.join(", "))
                )?;
            }
            None => f.write_str("Any later change is discarded; the sandbox did not say which.")?,
        }
        problem
            .iter()
            .try_for_each(|it| write!(f, "\nIts latest checkpoint had failed: {}", Printable(it)))
    }
}

impl Client {
    /// Revokes a sandbox, then asks the host to stop its VM. The host may only pretend to, so the
    /// revocation is what counts, and it stays in force even if the call to the host fails.
    ///
    /// It is the one way to discard a workspace's changes, and [`SandboxInfo::unsaved`] lists them.
    pub async fn kill(&self, id: SandboxId) -> Result<SandboxInfo, Error> {
        let mut workspace = None;
        let ask = async {
            workspace =
                self.sandbox(id).await.ok().filter(|it| it.require_alive().is_ok())?.workspace;
            workspace.as_ref()?;
            let mut guest = self.connect(id).await.ok()?.guest();
            call(Party::Sandbox, guest.get_unsaved(v1::GetUnsavedRequest {})).await.ok()
        };
        let reply = tokio::time::timeout(QUERY_DEADLINE, ask).await.ok().flatten();
        let killed = self.discard(id).await?;
        let Some(name) = workspace else { return Ok(killed) };
        let count = reply.as_ref().map(|it| it.count);
        let reply = reply.unwrap_or_default();
        let unsaved =
            self.workspaces().get(&name).await.ok().map(|Workspace { name, version, .. }| {
                Unsaved {
                    workspace: name,
                    version,
                    count,
                    paths: reply.paths,
                    problem: Some(reply.problem).filter(|text| !text.is_empty()),
                }
            });
        Ok(SandboxInfo { unsaved, ..killed })
    }

    /// If `error` is a connection that was lost because sandbox `id` has ended, returns an error
    /// that says how it ended. Any other error is returned unchanged.
    pub async fn explain_loss(&self, id: SandboxId, error: Error) -> Error {
        if error.kind() == ErrorKind::Unavailable(Party::Sandbox)
            && let Ok(Ok(sandbox)) = tokio::time::timeout(QUERY_DEADLINE, self.sandbox(id)).await
            && let Err(ended) = sandbox.require_alive()
        {
            return self.with_last_save(ended, &sandbox).await;
        }
        error
    }

    /// Adds the workspace's last saved version to `ended`, after waiting for the sandbox's final
    /// save.
    pub(crate) async fn with_last_save(&self, ended: Error, sandbox: &SandboxInfo) -> Error {
        let Some(name) = &sandbox.workspace else { return ended };
        let saved = match self.workspaces().after_final_save(name).await {
            Ok(Some(Workspace { version, saved_at: Some(at), .. })) => {
                format!("Workspace {name} was last saved at {at}, as version {version}.")
            }
            Ok(Some(Workspace { version, .. })) => {
                format!("Workspace {name} is at version {version}.")
            }
            _ => return ended,
        };
        ended.with_line(format!("{saved} To resume it, create a sandbox with that workspace."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(count: Option<u64>, paths: &[&str], problem: Option<&str>) -> String {
        Unsaved {
            workspace: "notes".parse().unwrap(),
            version: 3,
            count,
            paths: paths.iter().map(ToString::to_string).collect(),
            problem: problem.map(str::to_owned),
        }
        .to_string()
    }

    #[test]
    fn no_answer_from_the_sandbox_is_not_reported_as_no_loss() {
        assert!(describe(Some(0), &[], None).contains("Nothing was unsaved"));
        assert!(describe(None, &[], None).contains("discarded"));
    }

    #[test]
    fn a_shortened_list_of_lost_files_is_marked() {
        assert!(describe(Some(2), &["a", "b"], None).ends_with("(2): a, b"));
        assert!(describe(Some(3), &["a", "b"], None).ends_with("(3): a, b, …"));
    }

    #[test]
    fn text_from_the_sandbox_cannot_control_the_terminal() {
        let text = describe(Some(1), &["\x1b[2J"], Some("disk full\x1b[2J"));
        assert!(text.contains("disk full") && !text.contains('\x1b'), "{text:?}");
    }
}
