//! The state folder: keys, the trust bundle and the database.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use sealroom_appraisal::{Appraiser, Roots};
use sealroom_formats::{Timestamp, file};
use sealroom_identity::{ClientName, Credentials, Role, Terms, TrustBundle, TrustDomain};
use sealroom_kds::{KeyService, Source};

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
const CACHE: &str = "cache";

pub(crate) struct Installation(PathBuf);

impl Installation {
    pub(crate) fn at(folder: PathBuf) -> Self {
        Self(folder)
    }

    /// Fills the folder in one step, so that it is never half made and never overwritten.
    pub(crate) fn create(
        &self,
        domain: TrustDomain,
        simulated_root: Option<Vec<u8>>,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        let folder = std::path::absolute(&self.0)?;
        let parent = folder.parent().context("the state folder cannot be the root")?;
        let staging = fs::create_dir_all(parent)
            .and_then(|()| tempfile::Builder::new().permissions(private()).tempdir_in(parent))
            .with_context(|| format!("cannot write in {}", parent.display()))?;

        roots(simulated_root.as_deref())?;
        let anchor =
            Credentials::new_anchor(domain, simulated_root.is_some(), now, ANCHOR_LIFETIME)?;
        anchor.save(&key_file(staging.path(), Role::Anchor))?;
        for role in [Role::Verifier, Role::AttesterCa, Role::ClientCa] {
            let terms = Terms { role, name: "", now, lifetime: ROLE_LIFETIME };
            anchor.issue(terms)?.save(&key_file(staging.path(), role))?;
        }
        let certificates = anchor.chain().iter().cloned().chain(simulated_root).collect();
        let bundle = TrustBundle::from_certificates(certificates)
            .context("the simulated root is an anchor")?;
        file::write_private(&staging.path().join(TRUST_BUNDLE), bundle.to_pem().as_bytes())?;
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

    /// Reads neither the anchor's private key nor the client CA's: both may be kept elsewhere.
    pub(crate) fn open(&self, source: Source) -> anyhow::Result<Verifier> {
        ensure!(self.0.try_exists()?, "{} does not exist; make it with `init`", self.0.display());
        let bundle = TrustBundle::load(&self.0.join(TRUST_BUNDLE))?;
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
        Ok(Verifier {
            credentials: role_key(Role::Verifier)?,
            attester_ca: role_key(Role::AttesterCa)?,
            appraiser: Appraiser::new(roots(bundle.simulated_root())?),
            key_service: KeyService::new(source, Some(self.0.join(CACHE)), key_service_limits()),
            vault: Vault::load(&self.0.join(MASTER_KEY))?,
            store: Store::open(&self.0.join(DATABASE), anchor.simulated)?,
            anchor,
        })
    }
}

fn roots(simulated_root: Option<&[u8]>) -> anyhow::Result<Roots> {
    simulated_root
        .map_or_else(|| Ok(Roots::amd()), Roots::simulated)
        .context("the simulated root is unusable")
}

fn key_file(folder: &Path, role: Role) -> PathBuf {
    folder.join(format!("{role}.pem"))
}

fn private() -> fs::Permissions {
    std::os::unix::fs::PermissionsExt::from_mode(0o700)
}
