//! The client, and the calls that only ask or tell the verifier about a sandbox.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sealroom_appraisal::{Appraiser, Roots};
use sealroom_identity::tls::Server;
use sealroom_identity::{Anchor, Credentials, SandboxId, TrustBundle};
use sealroom_proto::v1;
use sealroom_proto::v1::verifier_client::VerifierClient;
use sealroom_rpc::Transport;
use sealroom_util::{EvidenceKind, file};

use crate::config::{Config, VERSION};
use crate::link::{Link, call};
use crate::{Error, ErrorKind, Party, Sandbox, SandboxInfo};

/// How often `wait_until_ended` asks the verifier.
const ENDING_INTERVAL: Duration = Duration::from_secs(30);

const STOPS_ITSELF: &str = "The sandbox is revoked, and stops itself once it reaches the verifier.";

/// One client of one trust domain, with its hosts. It connects when first needed.
pub struct Client {
    /// The trust domain's root of trust, from `trust.pem`.
    pub(crate) anchor: Anchor,
    trust: TrustBundle,
    pub(crate) credentials: Credentials,
    pub(crate) appraiser: Appraiser,
    default_image: Option<PathBuf>,
    pub(crate) ovmf: Option<PathBuf>,
    pub(crate) jobs_folder: PathBuf,
    pub(crate) verifier: Link,
    pub(crate) hosts: Vec<Link>,
}

/// Which sandboxes to list. The default is all that are live.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Filter {
    /// Include sandboxes that were killed or have expired.
    pub include_ended: bool,
    /// Only sandboxes that have all of these labels.
    pub labels: BTreeMap<String, String>,
    /// Only the sandbox that this client created with this request ID (idempotency key).
    pub request_id: Option<String>,
}

/// Rounded up, since 0 would mean the default.
pub(crate) fn whole_seconds(duration: Duration) -> u32 {
    duration.as_millis().div_ceil(1000).max(1).try_into().unwrap_or(u32::MAX)
}

impl Client {
    /// Reads a `client.toml`, such as `sealroom dev up` writes.
    pub fn from_config(path: &Path) -> Result<Self, Error> {
        let config: Config = file::read_toml(path).map_err(Error::input)?;
        if config.version != VERSION {
            return Err(Error::input(format!(
                "{}: expected version {VERSION}, found {}",
                path.display(),
                config.version
            )));
        }
        let folder = path.parent().unwrap_or(Path::new(""));
        let trust = TrustBundle::load(&folder.join(config.trust)).map_err(Error::input)?;
        let roots = Roots::of_domain(trust.evidence_kind(), trust.simulated_root())
            .map_err(Error::input)?;
        let credentials =
            Credentials::load(&folder.join(config.credentials)).map_err(Error::input)?;
        let anchor = trust.anchor().clone();
        Ok(Self {
            appraiser: Appraiser::new(roots),
            default_image: config.default_image.map(|image| folder.join(image)),
            ovmf: config.ovmf.map(|file| folder.join(file)),
            jobs_folder: folder.join(config.jobs.unwrap_or_else(|| "jobs".into())),
            verifier: Link::new(
                Party::Verifier,
                config.verifier.address,
                &credentials,
                Server::Verifier(anchor.clone()),
            )?,
            hosts: config
                .host
                .into_iter()
                .map(|host| {
                    Link::new(Party::Host, host.address, &credentials, Server::Pinned(host.key))
                })
                .collect::<Result<_, _>>()?,
            anchor,
            trust,
            credentials,
        })
    }

    /// Whether the trust domain rests on simulated evidence, which gives no confidentiality.
    pub fn is_simulated(&self) -> bool {
        self.evidence_kind().is_non_confidential()
    }

    /// The kind of evidence that the trust domain takes.
    pub fn evidence_kind(&self) -> EvidenceKind {
        self.trust().evidence_kind()
    }

    /// The `trust.pem` that the configuration names.
    pub fn trust(&self) -> &TrustBundle {
        &self.trust
    }

    /// The image folder that the configuration names, if any.
    pub fn default_image(&self) -> Option<&Path> {
        self.default_image.as_deref()
    }

    /// What the verifier knows of a sandbox.
    pub async fn sandbox(&self, id: SandboxId) -> Result<SandboxInfo, Error> {
        let request = v1::GetSandboxRequest { sandbox_id: id.to_string() };
        SandboxInfo::parse(
            call(Party::Verifier, self.verifier().await?.get_sandbox(request)).await?,
        )
    }

    /// Returns once the verifier reports that the sandbox has ended. A host can stall a guest's
    /// disk, clock or storage while still answering pings, so only this bounds a long call.
    pub(crate) async fn wait_until_ended(&self, id: SandboxId) -> Error {
        loop {
            tokio::time::sleep(ENDING_INTERVAL).await;
            if let Ok(Err(ended)) = self.sandbox(id).await.map(|it| it.require_alive()) {
                return ended;
            }
        }
    }

    /// The sandboxes that this client may see, except booted guests that no client has claimed yet,
    /// oldest first and without their checks.
    pub async fn sandboxes(&self, filter: &Filter) -> Result<Vec<SandboxInfo>, Error> {
        let mut sandboxes = Vec::new();
        let mut page = String::new();
        loop {
            let request = v1::ListSandboxesRequest {
                page,
                include_ended: filter.include_ended,
                labels: filter.labels.clone(),
                request_id: filter.request_id.clone().unwrap_or_default(),
            };
            let response =
                call(Party::Verifier, self.verifier().await?.list_sandboxes(request)).await?;
            for record in response.sandboxes {
                sandboxes.push(SandboxInfo::parse(record)?);
            }
            page = response.next_page;
            if page.is_empty() {
                sandboxes.sort_by_key(|sandbox| sandbox.enrolled_at);
                return Ok(sandboxes);
            }
        }
    }

    /// Lets a sandbox live for at least `lifetime` from now. It never shortens the lifetime.
    pub async fn extend(&self, id: SandboxId, lifetime: Duration) -> Result<SandboxInfo, Error> {
        let request = v1::ExtendSandboxRequest {
            sandbox_id: id.to_string(),
            lifetime_seconds: whole_seconds(lifetime),
        };
        SandboxInfo::parse(
            call(Party::Verifier, self.verifier().await?.extend_sandbox(request)).await?,
        )
    }

    /// Like [`Self::kill`], but does not ask about unsaved work. For a sandbox that was never used.
    pub(crate) async fn discard(&self, id: SandboxId) -> Result<SandboxInfo, Error> {
        let record = self.revoke_or_stop(id).await?;
        self.stop_revoked(id).await?;
        SandboxInfo::parse(record)
    }

    /// Like [`Self::kill`], but quicker, for a sandbox whose work is done. It does not list unsaved changes, and
    /// returns while the host is still freeing the VM's memory.
    pub async fn dispose(&self, sandbox: Sandbox) -> Result<(), Error> {
        let id = sandbox.id();
        let (revoked, stopped) = tokio::join!(self.revoke(id), self.stop_vm(id, true));
        revoked.and(stopped.map_err(|error| error.with_line(STOPS_ITSELF)))
    }

    pub(crate) async fn revoke(&self, id: SandboxId) -> Result<v1::SandboxRecord, Error> {
        let request = v1::RevokeSandboxRequest { sandbox_id: id.to_string() };
        call(Party::Verifier, self.verifier().await?.revoke_sandbox(request)).await
    }

    /// Revokes a sandbox. If the verifier is unavailable this fails, but still asks the host to
    /// stop the VM.
    pub(crate) async fn revoke_or_stop(&self, id: SandboxId) -> Result<v1::SandboxRecord, Error> {
        match self.revoke(id).await {
            Err(error)
                if matches!(error.kind(), ErrorKind::Unavailable(_))
                    && self.stop_vm(id, false).await.is_ok() =>
            {
                Err(error.with_line(
                    "The sandbox is not revoked, though hostd says that its VM is stopped.",
                ))
            }
            record => record,
        }
    }

    pub(crate) async fn stop_revoked(&self, id: SandboxId) -> Result<(), Error> {
        self.stop_vm(id, false).await.map_err(|error| error.with_line(STOPS_ITSELF))
    }

    pub(crate) async fn verifier(&self) -> Result<VerifierClient<Transport>, Error> {
        self.verifier.transport().await.map(VerifierClient::new)
    }
}
