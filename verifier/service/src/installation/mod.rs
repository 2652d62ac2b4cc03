//! A state folder: the configuration, and through it the database and the master key.
//!
//! These operations need no client certificate. Whoever can use the master key is the operator.

mod backups;
mod init;
mod keys;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use sealroom_appraisal::{Appraiser, Roots};
use sealroom_audit::LogKey;
use sealroom_audit::record::Bytes;
use sealroom_credentials::did::WebHost;
use sealroom_identity::{Certified, Credentials, Role, TrustBundle};
use sealroom_kds::{KeyService, Source};
use sealroom_util::{EvidenceKind, Timestamp, file};

pub(crate) use self::init::{Evidence, InitOptions};
use crate::config::Config;
use crate::error::Error;
use crate::federation::Federation;
use crate::keyring::Keyring;
use crate::limits::Limits;
use crate::ops::{Verifier, key_service_limits};
use crate::store::{Store, Tx};
use crate::vault::Vault;
use crate::vault::master::{self, MasterKey};

const CONFIG: &str = "verifier.toml";
const TRUST_BUNDLE: &str = "trust.pem";
const CACHE: &str = "cache";
const TRUST: &str = "trust";
const LOG_KEY: &str = "audit";

pub(crate) struct Installation(PathBuf);

/// A trust domain's database, with the key that decrypts its secrets and keys.
pub(crate) struct Unlocked {
    folder: PathBuf,
    pub(crate) config: Config,
    trust: TrustBundle,
    store: Arc<Store>,
    vault: Arc<Vault>,
}

impl Installation {
    pub(crate) fn at(folder: PathBuf) -> Self {
        Self(folder)
    }

    fn config(&self) -> anyhow::Result<Config> {
        let path = self.0.join(CONFIG);
        ensure!(path.try_exists()?, "{} does not exist; make it with `init`", path.display());
        Config::load(&path, &self.0)
    }

    /// Also brings the schema up to date.
    pub(crate) fn unlock(&self) -> anyhow::Result<Unlocked> {
        let config = self.config()?;
        let master = master::open(&config.master_key, false)?;
        let store = Store::connect(&config.database, false)?;
        let unlock =
            |tx: &Tx<'_>| tx.schema().upgrade().and_then(|()| self.vault_and_trust(tx, &*master));
        let (vault, trust) = store.write(Timestamp::now(), unlock)?.into_inner();
        let path = self.0.join(TRUST_BUNDLE);
        if !path.try_exists()? {
            file::write_private(&path, trust.to_pem().as_bytes())?;
        }
        let store = Arc::new(store.with_evidence_kind(trust.evidence_kind()));
        Ok(Unlocked { folder: self.0.clone(), config, trust, store, vault: Arc::new(vault) })
    }

    /// A `trust.pem` in the folder pins the trust domain.
    fn vault_and_trust(
        &self,
        tx: &Tx<'_>,
        master: &dyn MasterKey,
    ) -> Result<(Vault, TrustBundle), Error> {
        let vault = Vault::unlock(tx, master)?;
        let certificates: Vec<Bytes> =
            serde_json::from_slice(&vault.open_key(TRUST, &tx.keys().get(TRUST)?)?)?;
        let trust =
            TrustBundle::from_certificates(certificates.into_iter().map(|der| der.0).collect());
        let trust = trust.context("the stored anchor is damaged")?;
        let path = self.0.join(TRUST_BUNDLE);
        if path.try_exists().map_err(Error::internal)?
            && TrustBundle::load(&path).map_err(Error::internal)?.certificates()
                != trust.certificates()
        {
            return Err(Error::Internal(format!(
                "{} is of another trust domain than the database",
                path.display()
            )));
        }
        Ok((vault, trust))
    }
}

impl Unlocked {
    pub(crate) fn federation(&self) -> Federation {
        Federation::new(Arc::clone(&self.store), &self.trust)
    }

    /// The key and certificate for the public documents, in PEM, and the name that they are for.
    pub(crate) fn web_key(&self) -> anyhow::Result<(zeroize::Zeroizing<String>, String)> {
        let (credentials, certified) = self.role_key(Role::Web, Timestamp::now())?;
        Ok((credentials.to_pem()?, certified.label().name.clone()))
    }

    /// Reads neither the private root key (the anchor's) nor the client CA's.
    pub(crate) fn verifier(&self, source: Source, web_host: WebHost) -> anyhow::Result<Verifier> {
        let anchor = self.trust.anchor().clone();
        let now = Timestamp::now();
        let verifier = Verifier {
            keyring: self.keyring(),
            federation: self.federation(),
            web_host,
            credentials: self.role_key(Role::Verifier, now)?.0,
            attester_ca: self.role_key(Role::AttesterCa, now)?.0,
            client_ca: self.role_key(Role::ClientCa, now)?.0.chain().clone(),
            log_key: LogKey::open(&self.stored_key(LOG_KEY)?, &anchor)?,
            appraiser: Appraiser::new(roots(
                self.trust.evidence_kind(),
                self.trust.simulated_root(),
            )?),
            key_service: KeyService::new(
                source,
                Some(self.folder.join(CACHE)),
                key_service_limits(),
            ),
            limits: Limits::new(&self.config.limits),
            vault: Arc::clone(&self.vault),
            store: Arc::clone(&self.store),
            trust: self.trust.clone(),
            anchor,
        };
        verifier.keys(now)?;
        Ok(verifier)
    }

    fn keyring(&self) -> Keyring {
        Keyring::new(Arc::clone(&self.vault), self.trust.anchor().clone())
    }

    fn stored_key(&self, name: &str) -> Result<zeroize::Zeroizing<Vec<u8>>, Error> {
        self.vault.open_key(name, &self.store.read(Timestamp::now(), |tx| tx.keys().get(name))?)
    }

    pub(crate) fn role_key(
        &self,
        role: Role,
        now: Timestamp,
    ) -> anyhow::Result<(Credentials, Certified)> {
        let name = role.to_string();
        let credentials = Credentials::from_pem(&name, &self.stored_key(&name)?)?;
        let certified =
            self.trust.anchor().check(credentials.chain(), role).and_then(|chain| chain.at(now));
        Ok((credentials, certified.with_context(|| format!("the {role} key needs `renew`"))?))
    }
}

fn roots(kind: EvidenceKind, simulated_root: Option<&[u8]>) -> anyhow::Result<Roots> {
    Roots::of_domain(kind, simulated_root).context("the simulated root is unusable")
}
