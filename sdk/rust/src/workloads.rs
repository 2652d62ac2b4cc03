//! Workloads.
//!
//! A *series* is the signed versions of one image, which a workload accepts by trusting their signers.

use sealroom_appraisal::Policy;
use sealroom_identity::{ClientName, PublicKey, SandboxId, WorkloadName};
use sealroom_image::{Image, Platform, REFERENCE_FILE};
use sealroom_ovmf::BringUp;
use sealroom_proto::v1;
use sealroom_proto::v1::update_workload_request::PolicyChange;
use sealroom_rules::Rules;
use sealroom_util::{EvidenceKind, Timestamp, file};
use serde::Serialize;

use crate::link::call;
use crate::records::{parse, time};
use crate::{Client, Error, IdentityRules, Party, SandboxInfo, Workload};

/// Telling hosts to drop their warm (pre-booted) guests is best effort, since the next launch would
/// do it too.
const HOST_NOTIFY_DEADLINE: std::time::Duration = std::time::Duration::from_secs(2);

/// The optional parts of a workload.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct WorkloadOptions {
    /// An appraisal policy instead of the default. The verifier sets its measurements and
    /// HOST_DATA.
    pub policy: Option<Policy>,
    /// Accept the image versions that these keys sign, instead of one image's digests.
    pub signers: Vec<PublicKey>,
    /// The lowest signed version to accept. The default is that of the image.
    pub min_version: Option<u32>,
    /// Clients besides this one that may claim its guests (take them as their sandboxes), and so
    /// receive its secrets.
    pub clients: Vec<ClientName>,
    /// The rules for its sandboxes' identities.
    pub identity: IdentityRules,
    /// What it may reach and run. The default reaches nothing.
    pub rules: Rules,
    /// Replace the workload if it exists. Its secrets are kept.
    pub replace: bool,
    /// Lets `replace` remove the policy, the signers, or rules that restrict the workload.
    pub drop_restrictions: bool,
    /// Its sandboxes run only the image's entry command. This can never be changed.
    pub locked: bool,
}

/// Changes to a workload. An empty field means no change.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct WorkloadUpdate {
    /// A new image. If the workload trusts signers, one of them must have signed it.
    pub image: Option<Image>,
    /// A new policy.
    pub policy: Option<Policy>,
    /// The signers to trust from now on.
    pub signers: Vec<PublicKey>,
    /// The lowest signed version to accept, which never falls. The default is that of a new image.
    pub min_version: Option<u32>,
    /// Signed versions never to accept again.
    pub revoke_versions: Vec<u32>,
    /// New rules. Running sandboxes follow at once.
    pub rules: Option<Rules>,
    /// New identity rules. A list that is given replaces the old one.
    pub identity: IdentityRules,
    /// The lists of the identity rules to empty.
    pub clear: Vec<IdentityList>,
    /// Restore the default policy.
    pub clear_policy: bool,
    /// More clients that may claim its guests.
    pub add_clients: Vec<ClientName>,
    /// Clients to remove. Their sandboxes are ended.
    pub remove_clients: Vec<ClientName>,
    /// Sandboxes of earlier images save their workspaces and stop. Without it they may finish.
    pub cut_off: bool,
    /// The update fails unless the workload still has this version.
    pub expected_version: Option<u32>,
}

/// One of the lists of [`IdentityRules`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum IdentityList {
    /// `audiences`.
    Audiences,
    /// `federates_with`.
    FederatesWith,
    /// `peers`.
    Peers,
}

/// What an update would do to a workload's live sandboxes.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct UpdatePreview {
    /// The number of live sandboxes.
    pub live: u32,
    /// How many of them the update would cut off, that is, end.
    pub cut_off: u32,
    /// The first 200 of those, each with the checks that it would fail.
    pub sandboxes: Vec<SandboxInfo>,
    /// Whether their evidence is simulated.
    pub simulated: bool,
}

/// One change of a workload.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct WorkloadVersion {
    /// The version that the change made.
    pub version: u32,
    /// When the change was made.
    pub changed_at: Timestamp,
    /// The client that made the change.
    pub changed_by: ClientName,
    /// The index of its audit record.
    pub record: u64,
}

/// The calls that manage workloads. From [`Client::workloads`].
#[derive(Clone, Copy)]
pub struct Workloads<'a> {
    client: &'a Client,
}

impl Client {
    /// Creates, changes and reads workloads.
    pub fn workloads(&self) -> Workloads<'_> {
        Workloads { client: self }
    }
}

impl Workloads<'_> {
    /// Creates a workload that accepts `image`, at each of its vCPU counts, on this trust domain's
    /// platform (simulated or SEV-SNP). The image goes to the host, whose operator can read it.
    pub async fn create(
        self,
        name: &WorkloadName,
        image: &Image,
        options: &WorkloadOptions,
    ) -> Result<Workload, Error> {
        let choice = v1::ImageChoice {
            signers: encoded(&options.signers),
            min_version: options.min_version,
            ..Default::default()
        };
        let request = v1::CreateWorkloadRequest {
            name: name.to_string(),
            image: Some(self.with_image(choice, image, !options.signers.is_empty())?),
            policy: options.policy.as_ref().map(sealroom_policy::to_message),
            clients: options.clients.iter().map(ToString::to_string).collect(),
            replace: options.replace,
            drop_restrictions: options.drop_restrictions,
            locked: options.locked,
            rules: Some((&options.rules).into()),
            identity: Some(options.identity.to_message()),
        };
        let mut verifier = self.client.verifier().await?;
        self.client.upload_image(image).await?;
        let workload =
            Workload::parse(call(Party::Verifier, verifier.create_workload(request)).await?)?;
        self.client.hold_images(&workload).await.map(|()| workload)
    }

    /// Changes a workload. Sandboxes that it no longer accepts lose their credentials and stop.
    /// Those of an earlier image may finish.
    pub async fn update(
        self,
        name: &WorkloadName,
        update: &WorkloadUpdate,
    ) -> Result<Workload, Error> {
        let request = self.update_request(name, update).await?;
        if let Some(image) = &update.image {
            self.client.upload_image(image).await?;
        }
        let workload = Workload::parse(
            call(Party::Verifier, self.client.verifier().await?.update_workload(request)).await?,
        )?;
        // A revocation must not depend on the host.
        if update.image.is_some() {
            self.client.hold_images(&workload).await?;
        } else {
            drop(
                tokio::time::timeout(HOST_NOTIFY_DEADLINE, self.client.hold_images(&workload))
                    .await,
            );
        }
        Ok(workload)
    }

    /// Changes nothing, and tells which live sandboxes [`Self::update`] would cut off.
    pub async fn try_update(
        self,
        name: &WorkloadName,
        update: &WorkloadUpdate,
    ) -> Result<UpdatePreview, Error> {
        let request = self.update_request(name, update).await?;
        let preview =
            call(Party::Verifier, self.client.verifier().await?.try_update_workload(request))
                .await?;
        Ok(UpdatePreview {
            live: preview.live_count,
            cut_off: preview.cut_off_count,
            sandboxes: preview
                .cut_off
                .into_iter()
                .map(SandboxInfo::parse)
                .collect::<Result<_, _>>()?,
            simulated: preview.simulated,
        })
    }

    async fn update_request(
        self,
        name: &WorkloadName,
        update: &WorkloadUpdate,
    ) -> Result<v1::UpdateWorkloadRequest, Error> {
        let mut choice = v1::ImageChoice {
            signers: encoded(&update.signers),
            min_version: update.min_version,
            revoke_versions: update.revoke_versions.clone(),
            ..Default::default()
        };
        if let Some(image) = &update.image {
            let signed = self.get(name).await?.series.is_some() || !update.signers.is_empty();
            choice = self.with_image(choice, image, signed)?;
        }
        Ok(v1::UpdateWorkloadRequest {
            name: name.to_string(),
            image: Some(choice),
            policy_change: match &update.policy {
                Some(policy) => Some(PolicyChange::Policy(sealroom_policy::to_message(policy))),
                None => update.clear_policy.then_some(PolicyChange::DefaultPolicy(v1::Empty {})),
            },
            clear: update.clear.iter().map(|list| list.name().to_owned()).collect(),
            add_clients: update.add_clients.iter().map(ToString::to_string).collect(),
            remove_clients: update.remove_clients.iter().map(ToString::to_string).collect(),
            cut_off: update.cut_off,
            expected_version: update.expected_version.unwrap_or(0),
            identity: Some(update.identity.to_message()),
            rules: update.rules.as_ref().map(Into::into),
        })
    }

    fn with_image(
        self,
        mut choice: v1::ImageChoice,
        image: &Image,
        signed: bool,
    ) -> Result<v1::ImageChoice, Error> {
        image.require_current().map_err(Error::input)?;
        choice.image_id = image.id().to_string();
        let kind = self.client.evidence_kind();
        // A bring-up domain only tests a new machine. Its guests boot OVMF, which is part of their
        // digests.
        if kind == EvidenceKind::BringUp {
            let ovmf = self.client.ovmf.as_ref().filter(|_| !signed);
            let ovmf = ovmf.ok_or_else(|| {
                Error::input("a bring-up domain takes no signer, and needs `ovmf` in client.toml")
            })?;
            let digests = BringUp::new(ovmf, image).map_err(Error::input)?.measurements;
            choice.measurements = digests.iter().map(|(_, digest)| digest.to_string()).collect();
        } else if signed {
            let document = file::read(
                &image.folder().join(REFERENCE_FILE),
                sealroom_reference::MAX_BYTES as u64,
            );
            choice.reference_values = document.map_err(|error| {
                Error::input(error).with_line(
                    "This workload takes only images that `sealroom image sign` has signed.",
                )
            })?;
        } else {
            let platform =
                if kind == EvidenceKind::Simulated { Platform::Simulated } else { Platform::Snp };
            choice.measurements = image
                .measurements(platform)
                .map_err(Error::input)?
                .iter()
                .map(ToString::to_string)
                .collect();
        }
        Ok(choice)
    }

    /// A workload as the verifier has it now.
    pub async fn get(self, name: &WorkloadName) -> Result<Workload, Error> {
        self.get_version(name, 0).await
    }

    /// A workload as it was in one version.
    pub async fn get_version(self, name: &WorkloadName, version: u32) -> Result<Workload, Error> {
        let request = v1::GetWorkloadRequest { name: name.to_string(), version };
        Workload::parse(
            call(Party::Verifier, self.client.verifier().await?.get_workload(request)).await?,
        )
    }

    /// The latest 1,000 changes of a workload, newest first.
    pub async fn versions(self, name: &WorkloadName) -> Result<Vec<WorkloadVersion>, Error> {
        let request = v1::ListWorkloadVersionsRequest { name: name.to_string() };
        let versions =
            call(Party::Verifier, self.client.verifier().await?.list_workload_versions(request))
                .await?
                .versions;
        let parse = |it: v1::WorkloadVersion| {
            Ok(WorkloadVersion {
                version: it.version,
                changed_at: time(it.changed_at)?,
                changed_by: parse(it.changed_by)?,
                record: it.record,
            })
        };
        versions.into_iter().map(parse).collect()
    }

    /// Waits up to 5 s for a workload's sandboxes to apply its latest rules and secrets. Returns
    /// those that have not confirmed the change.
    pub async fn await_confirmation(self, name: &WorkloadName) -> Result<Vec<SandboxId>, Error> {
        let request =
            v1::ListUnconfirmedRequest { workload: name.to_string(), ..Default::default() };
        self.client.await_guests(request).await
    }
}

impl IdentityList {
    fn name(self) -> &'static str {
        match self {
            Self::Audiences => "audiences",
            Self::FederatesWith => "federates_with",
            Self::Peers => "peers",
        }
    }
}

fn encoded(keys: &[PublicKey]) -> Vec<Vec<u8>> {
    keys.iter().map(|key| key.as_der().to_vec()).collect()
}
