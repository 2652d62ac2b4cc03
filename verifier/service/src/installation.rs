//! The state folder: keys, the trust bundle and the database.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use sealroom_appraisal::{Appraiser, Roots};
use sealroom_credentials::did::WebHost;
use sealroom_formats::{Timestamp, file};
use sealroom_identity::{ClientName, Credentials, Role, Terms, TrustBundle, TrustDomain};
use sealroom_kds::{KeyService, Source};

use crate::federation::Federation;
use crate::keyring::Keyring;
use crate::ops::{Verifier, key_service_limits};
use crate::store::Store;
use crate::vault::Vault;

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
const ANCHOR_LIFETIME: Duration = YEAR.saturating_mul(20);
const ROLE_LIFETIME: Duration = YEAR.saturating_mul(2);
const CLIENT_LIFETIME: Duration = YEAR;

const TRUST_BUNDLE: &str = "trust.pem";
const MASTER_KEY: &str = "master.key";
const DATABASE: &str = "verifier.db";
const ISSUING_KEYS: &str = "issuing";
const FEDERATION: &str = "federation";
const CACHE: &str = "cache";

/// What a new trust domain takes.
pub(crate) enum Evidence {
    Amd,
    /// Under this root, in DER.
    Simulated(Vec<u8>),
    /// AMD's, from guests that their host can enter. It is marked as simulated.
    BringUp,
}

pub(crate) struct Installation(PathBuf);

impl Installation {
    pub(crate) fn at(folder: PathBuf) -> Self {
        Self(folder)
    }

    /// Fills the folder in one step, so that it is never half made and never overwritten.
    pub(crate) fn create(
        &self,
        domain: TrustDomain,
        evidence: Evidence,
        web_host: &WebHost,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        let folder = std::path::absolute(&self.0)?;
        let parent = folder.parent().context("the state folder cannot be the root")?;
        let staging = fs::create_dir_all(parent)
            .and_then(|()| tempfile::Builder::new().permissions(private()).tempdir_in(parent))
            .with_context(|| format!("cannot write in {}", parent.display()))?;

        let simulated_root = match &evidence {
            Evidence::Simulated(root) => Some(root.clone()),
            Evidence::Amd | Evidence::BringUp => None,
        };
        roots(false, simulated_root.as_deref())?;
        // Stock gRPC clients know the verifier by this name alone.
        ensure!(
            web_host.name() != format!("verifier.{domain}"),
            "the web name must not be verifier.{domain}, which the verifier's own key has"
        );
        let anchor = match evidence {
            Evidence::BringUp => Credentials::new_bring_up_anchor(domain, now, ANCHOR_LIFETIME),
            _ => Credentials::new_anchor(domain, simulated_root.is_some(), now, ANCHOR_LIFETIME),
        }?;
        anchor.save(&key_file(staging.path(), Role::Anchor))?;
        for (role, name) in [
            (Role::Verifier, ""),
            (Role::AttesterCa, ""),
            (Role::ClientCa, ""),
            (Role::Web, web_host.name()),
        ] {
            let terms = Terms { role, name, now, lifetime: ROLE_LIFETIME };
            anchor.issue(terms)?.save(&key_file(staging.path(), role))?;
        }
        let certificates = anchor.chain().iter().cloned().chain(simulated_root).collect();
        let bundle = TrustBundle::from_certificates(certificates)
            .context("the simulated root is an anchor")?;
        file::write_private(&staging.path().join(TRUST_BUNDLE), bundle.to_pem().as_bytes())?;
        let keyring = Keyring::at(staging.path().join(ISSUING_KEYS), bundle.anchor().clone());
        keyring.add(&anchor, now, None, ROLE_LIFETIME)?;
        fs::create_dir(staging.path().join(FEDERATION))?;
        Vault::create(&staging.path().join(MASTER_KEY))?;
        Store::create(&staging.path().join(DATABASE))?;

        fs::rename(staging.path(), &folder)
            .with_context(|| format!("{} must be empty or absent", folder.display()))?;
        Ok(fs::File::open(parent)?.sync_all()?)
    }

    pub(crate) fn issue_client(
        &self,
        name: &ClientName,
        now: Timestamp,
    ) -> anyhow::Result<Credentials> {
        let terms =
            Terms { role: Role::Client, name: name.as_str(), now, lifetime: CLIENT_LIFETIME };
        Ok(Credentials::load(&key_file(&self.0, Role::ClientCa))?.issue(terms)?)
    }

    /// Returns the number of the new generation of issuing keys. With no overlap, the old ones are deleted.
    pub(crate) fn rotate(&self, now: Timestamp, overlap: Option<Duration>) -> anyhow::Result<u32> {
        let keyring = Keyring::at(self.0.join(ISSUING_KEYS), self.trust()?.anchor().clone());
        let anchor_key = Credentials::load(&key_file(&self.0, Role::Anchor))?;
        keyring.add(&anchor_key, now, overlap.map(|overlap| now.plus(overlap)), ROLE_LIFETIME)
    }

    pub(crate) fn federation(&self) -> anyhow::Result<Federation> {
        Ok(Federation::at(self.0.join(FEDERATION), &self.trust()?))
    }

    /// The key and certificate that `create` made for the public documents.
    pub(crate) fn web_key_file(&self) -> PathBuf {
        key_file(&self.0, Role::Web)
    }

    /// The name in that certificate, with `port`.
    pub(crate) fn web_host(&self, port: u16) -> anyhow::Result<WebHost> {
        let (trust, path) = (self.trust()?, self.web_key_file());
        let chain = trust.anchor().check(Credentials::load(&path)?.chain(), Role::Web);
        let certified = chain
            .and_then(|chain| chain.at(Timestamp::now()))
            .with_context(|| path.display().to_string())?;
        Ok(format!("{}:{port}", certified.label().name).parse()?)
    }

    fn trust(&self) -> anyhow::Result<TrustBundle> {
        ensure!(self.0.try_exists()?, "{} does not exist; make it with `init`", self.0.display());
        Ok(TrustBundle::load(&self.0.join(TRUST_BUNDLE))?)
    }

    /// Reads neither the anchor's private key nor the client CA's: both may be kept elsewhere.
    pub(crate) fn open(&self, source: Source, web_host: WebHost) -> anyhow::Result<Verifier> {
        let bundle = self.trust()?;
        let anchor = bundle.anchor().clone();
        let role_key = |role| -> anyhow::Result<Credentials> {
            let path = key_file(&self.0, role);
            let credentials = Credentials::load(&path)?;
            let chain = anchor.check(credentials.chain(), role);
            chain
                .and_then(|chain| chain.at(Timestamp::now()))
                .with_context(|| path.display().to_string())?;
            Ok(credentials)
        };
        let keyring = Keyring::at(self.0.join(ISSUING_KEYS), anchor.clone());
        keyring.published(Timestamp::now())?;
        Ok(Verifier {
            keyring,
            federation: self.federation()?,
            web_host,
            credentials: role_key(Role::Verifier)?,
            attester_ca: role_key(Role::AttesterCa)?,
            appraiser: Appraiser::new(roots(anchor.simulated, bundle.simulated_root())?),
            key_service: KeyService::new(source, Some(self.0.join(CACHE)), key_service_limits()),
            vault: Vault::load(&self.0.join(MASTER_KEY))?,
            store: Store::open(&self.0.join(DATABASE), anchor.simulated)?,
            anchor,
            trust: bundle,
        })
    }
}

fn roots(marked: bool, simulated_root: Option<&[u8]>) -> anyhow::Result<Roots> {
    Roots::of_domain(marked, simulated_root).context("the simulated root is unusable")
}

fn key_file(folder: &Path, role: Role) -> PathBuf {
    folder.join(format!("{role}.pem"))
}

fn private() -> fs::Permissions {
    std::os::unix::fs::PermissionsExt::from_mode(0o700)
}
