//! Workspaces: encrypted ("sealed") copies of `/workspace` that outlive their sandboxes. A
//! checkpoint saves a new version. A pause does so too, and then ends the sandbox.

use std::time::Duration;

use sealroom_identity::{ObjectId, SandboxId, StoragePrefix, WorkloadName, WorkspaceName};
use sealroom_proto::v1;
use sealroom_rules::{Label, Labels};
use sealroom_util::{Sha256Digest, Timestamp};
use serde::Serialize;

use crate::link::{Link, call};
use crate::records::{optional, parse, time};
use crate::streams::from_sandbox;
use crate::{Client, Error, ErrorKind, Party, State, Usage};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long to wait for a sandbox that an update has ended to announce its final save.
const SAVE_START_TIMEOUT: Duration = Duration::from_secs(5);

/// What the verifier knows of a workspace.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Workspace {
    /// Its name.
    pub name: WorkspaceName,
    /// The one workload whose sandboxes may hold it.
    pub workload: WorkloadName,
    /// Rises with each save, and may skip numbers. 0 until the first.
    pub version: u64,
    /// The hash of that version.
    pub hash: Option<Sha256Digest>,
    /// The lease holder: the live sandbox that has the workspace open.
    pub holder: Option<SandboxId>,
    /// Each sandbox that opens the workspace takes these data-classification labels, which limit the destinations
    /// that it may reach.
    pub data_labels: Labels,
    /// Whether the lease holder is making its final save.
    pub closing: bool,
    /// When that version was saved.
    pub saved_at: Option<Timestamp>,
    /// The memory of the sandbox that saved it, which is the default for the next. 0 if unknown.
    pub memory_mib: u32,
    /// The disk size of that sandbox, likewise the default for the next. 0 for no disk.
    pub disk_mib: u32,
    #[serde(skip)]
    storage_prefix: StoragePrefix,
}

/// A version that a pause or a checkpoint has committed.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Paused {
    /// The workspace.
    pub workspace: WorkspaceName,
    /// Its new version.
    pub version: u64,
    /// The hash of that version.
    pub hash: Sha256Digest,
    /// The total size of its files.
    pub content_bytes: u64,
    /// The bytes that this save sent to the host.
    pub uploaded_bytes: u64,
    /// The sandbox's resource usage at the time of the save.
    pub usage: Usage,
    /// Whether the sandbox's evidence was simulated.
    pub simulated: bool,
}

impl Workspace {
    fn parse(message: v1::Workspace) -> Result<Self, Error> {
        Ok(Self {
            name: parse(message.name)?,
            workload: parse(message.workload)?,
            version: message.version,
            hash: optional(&message.hash)?,
            holder: optional(&message.holder)?,
            data_labels: message.data_labels.iter().map(parse).collect::<Result<_, _>>()?,
            storage_prefix: parse(message.storage_prefix)?,
            closing: message.closing,
            saved_at: (message.saved_at != 0).then(|| time(message.saved_at)).transpose()?,
            memory_mib: message.memory_mib,
            disk_mib: message.disk_mib,
        })
    }
}

/// The calls that manage sealed workspaces. From [`Client::workspaces`].
#[derive(Clone, Copy)]
pub struct Workspaces<'a> {
    client: &'a Client,
}

impl Client {
    /// Lists, deletes and recovers sealed workspaces.
    pub fn workspaces(&self) -> Workspaces<'_> {
        Workspaces { client: self }
    }

    /// Saves a sandbox's workspace as a new version. The sandbox goes on.
    pub async fn checkpoint_workspace(&self, id: SandboxId) -> Result<Paused, Error> {
        let mut guest = self.connect(id).await?.guest();
        self.await_save(id, guest.checkpoint(v1::PauseRequest {})).await
    }

    async fn await_save(
        &self,
        id: SandboxId,
        save: impl Future<Output = Result<tonic::Response<v1::PauseResponse>, tonic::Status>>,
    ) -> Result<Paused, Error> {
        let saved = tokio::select! {
            saved = save => saved.map_err(from_sandbox),
            ended = self.wait_until_ended(id) => return Err(ended),
        };
        let paused = match saved {
            Ok(paused) => paused.into_inner(),
            Err(error) => return Err(self.explain_loss(id, error).await),
        };
        Ok(Paused {
            workspace: paused
                .workspace
                .parse()
                .map_err(|error| Error::malformed(Party::Sandbox, error))?,
            version: paused.version,
            hash: paused.hash.parse().map_err(|error| Error::malformed(Party::Sandbox, error))?,
            content_bytes: paused.content_bytes,
            uploaded_bytes: paused.uploaded_bytes,
            usage: Usage::parse(paused.usage.unwrap_or_default()),
            simulated: self.is_simulated(),
        })
    }

    /// Seals a sandbox's workspace and kills the sandbox. After an error, repeating this is safe.
    pub async fn pause(&self, id: SandboxId) -> Result<Paused, Error> {
        let mut guest = self.connect(id).await?.guest();
        let paused = self.await_save(id, guest.pause(v1::PauseRequest {})).await?;
        let committed =
            format!("Version {} of workspace {} is committed.", paused.version, paused.workspace);
        // Only the revocation ends the lease, so the VM keeps running until then and the pause can
        // be repeated.
        let end = async {
            self.revoke(id)
                .await
                .map_err(|error| error.with_line("Repeat the pause to free the workspace."))?;
            self.stop_revoked(id).await
        };
        end.await.map(|()| paused).map_err(|error| error.with_line(committed))
    }

    /// The hosts that have the workspace's current version. If none does, all hosts, so that a
    /// guest boots and reports what is missing.
    pub(crate) async fn hosts_for(
        &self,
        name: Option<&WorkspaceName>,
    ) -> Result<Vec<&Link>, Error> {
        let Some(name) = name else { return Ok(self.hosts.iter().collect()) };
        let stored = match self.workspaces().get(name).await {
            Ok(Workspace { storage_prefix, version, hash: Some(hash), .. }) => {
                self.hosts_with_object(storage_prefix, ObjectId::head(version, &hash)).await?
            }
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => Vec::new(),
        };
        Ok(if stored.is_empty() {
            self.hosts.iter().collect()
        } else {
            stored.into_iter().map(|(host, _)| host).collect()
        })
    }
}

impl Workspaces<'_> {
    /// Looks up a workspace by name.
    pub async fn get(self, name: &WorkspaceName) -> Result<Workspace, Error> {
        let request = v1::GetWorkspaceRequest { name: name.to_string() };
        Workspace::parse(
            call(Party::Verifier, self.client.verifier().await?.get_workspace(request)).await?,
        )
    }

    /// Looks up a workspace, after waiting for any final save in progress. `None` if it does not
    /// exist.
    pub(crate) async fn after_final_save(
        self,
        name: &WorkspaceName,
    ) -> Result<Option<Workspace>, Error> {
        let start = std::time::Instant::now();
        loop {
            let workspace = match self.get(name).await {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                workspace => workspace?,
            };
            let save_is_expected = match workspace
                .holder
                .filter(|_| !workspace.closing && start.elapsed() < SAVE_START_TIMEOUT)
            {
                Some(holder) => {
                    self.client.sandbox(holder).await.is_ok_and(|it| it.state == State::CutOff)
                }
                None => false,
            };
            if !workspace.closing && !save_is_expected {
                return Ok(Some(workspace));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// The workspaces of the workloads that this client may use, in order of name.
    pub async fn list(self) -> Result<Vec<Workspace>, Error> {
        let mut workspaces = Vec::new();
        let mut page = String::new();
        loop {
            let response = call(
                Party::Verifier,
                self.client.verifier().await?.list_workspaces(v1::ListWorkspacesRequest { page }),
            )
            .await?;
            for message in response.workspaces {
                workspaces.push(Workspace::parse(message)?);
            }
            page = response.next_page;
            if page.is_empty() {
                return Ok(workspaces);
            }
        }
    }

    /// Has the verifier destroy a workspace's key, and then asks each host to delete its
    /// ciphertext.
    pub async fn delete(self, name: &WorkspaceName) -> Result<Workspace, Error> {
        let request = v1::DeleteWorkspaceRequest { name: name.to_string() };
        let deleted =
            call(Party::Verifier, self.client.verifier().await?.delete_workspace(request)).await?;
        let token = parse(&deleted.storage_token)?;
        let workspace = Workspace::parse(deleted)?;
        let advice = format!(
            "Its key is destroyed. A host's operator can remove the storage prefix {}.",
            workspace.storage_prefix
        );
        self.client
            .remove_prefix(token)
            .await
            .map(|()| workspace)
            .map_err(|error| error.with_line(advice))
    }

    /// After a restore of the verifier: moves a workspace on to a version whose record was lost, and
    /// adds the data labels that it has taken since the backup.
    pub async fn recover(
        self,
        name: &WorkspaceName,
        version: u64,
        hash: Sha256Digest,
        labels: &[Label],
    ) -> Result<Workspace, Error> {
        // Check that the version exists, since a mistyped one could never be undone.
        if self
            .client
            .hosts_with_object(self.get(name).await?.storage_prefix, ObjectId::head(version, &hash))
            .await?
            .is_empty()
        {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("no host has version {version} of workspace {name} with that hash"),
            ));
        }
        let request = v1::RecoverWorkspaceRequest {
            name: name.to_string(),
            version,
            hash: hash.to_string(),
            data_labels: labels.iter().map(ToString::to_string).collect(),
        };
        Workspace::parse(
            call(Party::Verifier, self.client.verifier().await?.recover_workspace(request)).await?,
        )
    }
}
