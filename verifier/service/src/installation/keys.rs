//! The operator's commands that make and replace keys.
//!
//! The anchor is the trust domain's root key, whose certificate is in `trust.pem`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use sealroom_audit::LogKey;
use sealroom_audit::record::Event;
use sealroom_identity::{Anchor, ClientName, Credentials, PublicKey, Role, Terms};
use sealroom_util::{Timestamp, file};

use super::{Installation, LOG_KEY, Unlocked};
use crate::config::{Config, MasterKeySettings};
use crate::error::Error;
use crate::store::{Store, Tx};
use crate::vault::{Sealed, Vault, master};

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
pub(super) const ANCHOR_LIFETIME: Duration = YEAR.saturating_mul(20);
pub(super) const ROLE_LIFETIME: Duration = YEAR.saturating_mul(2);
const ANCHOR_FILE: &str = "anchor.key";
const ANCHOR_HEADER: &[u8] = b"sealroom anchor key v1\n";
const ANCHOR: &str = "anchor";

/// Generates and stores the audit log key, both CAs, the web key and the verifier's own key.
/// Returns the last.
pub(super) fn put_role_keys(
    tx: &Tx<'_>,
    vault: &Vault,
    anchor: &Anchor,
    anchor_key: &Credentials,
    web_name: &str,
) -> anyhow::Result<PublicKey> {
    let put = |role: Role, name| {
        let credentials =
            anchor_key.issue(Terms { role, name, now: tx.now, lifetime: ROLE_LIFETIME })?;
        tx.keys().put(
            &role.to_string(),
            vault.seal_key(&role.to_string(), credentials.to_pem()?.as_bytes())?,
        )?;
        anyhow::Ok(credentials.key().public().clone())
    };
    tx.keys()
        .put(LOG_KEY, vault.seal_key(LOG_KEY, &LogKey::generate(anchor, anchor_key.key())?)?)?;
    put(Role::AttesterCa, "")?;
    put(Role::ClientCa, "")?;
    put(Role::Web, web_name)?;
    put(Role::Verifier, "")
}

/// The default path of the anchor's key. It is outside the state folder, because a copy of that
/// folder has the master key that decrypts it.
pub(super) fn anchor_beside(state: &Path) -> std::io::Result<PathBuf> {
    Ok(std::path::absolute(state)?.with_added_extension(ANCHOR_FILE))
}

/// The anchor's key is in no database and no backup, so that it can be kept offline.
pub(super) fn save_anchor(
    path: &Path,
    vault: &Vault,
    anchor_key: &Credentials,
) -> anyhow::Result<()> {
    let sealed = vault.seal_key(ANCHOR, anchor_key.to_pem()?.as_bytes())?;
    Ok(file::write_private(path, &[ANCHOR_HEADER, &sealed.0].concat())?)
}

impl Unlocked {
    fn anchor_key(&self, path: Option<&Path>) -> anyhow::Result<Credentials> {
        let inside = Some(self.folder.join(ANCHOR_FILE)).filter(|it| it.exists());
        let path =
            path.map(Path::to_owned).or(inside).map_or_else(|| anchor_beside(&self.folder), Ok)?;
        let bytes = file::read(&path, 64 << 10)
            .context("this command needs the anchor's key; give --anchor")?;
        let key = bytes
            .strip_prefix(ANCHOR_HEADER)
            .and_then(|sealed| self.vault.open_key(ANCHOR, &Sealed(sealed.to_vec())).ok());
        let key = key.with_context(|| format!("{} is not the anchor's key", path.display()))?;
        Ok(Credentials::from_pem(ANCHOR, &key)?)
    }

    fn change<T>(
        &self,
        now: Timestamp,
        work: impl FnOnce(&Tx<'_>) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        Ok(self.store.write(now, |tx| work(tx).map_err(Error::from))?.into_inner())
    }

    pub(crate) fn issue_client(
        &self,
        name: &ClientName,
        role: Role,
        lifetime: Duration,
        now: Timestamp,
    ) -> anyhow::Result<Credentials> {
        let authority = self.role_key(Role::ClientCa, Timestamp::now())?.0;
        let credentials = authority.issue(Terms { role, name: name.as_str(), now, lifetime })?;
        let certified = self.trust.anchor().check_client(credentials.chain())?.at(now)?;
        self.change(now, |tx| Ok(tx.clients().register(&certified, credentials.chain())?))
            .map(|()| credentials)
    }

    /// Returns the number of the new generation of issuing keys. With no overlap, the old ones are deleted.
    pub(crate) fn rotate(
        &self,
        anchor: Option<&Path>,
        now: Timestamp,
        overlap: Option<Duration>,
    ) -> anyhow::Result<u32> {
        let anchor_key = self.anchor_key(anchor)?;
        let signs_from = overlap.map(|overlap| now.plus(overlap));
        self.change(now, |tx| {
            let generation = self.keyring().add(tx, &anchor_key, signs_from, ROLE_LIFETIME)?;
            tx.log().record(Event::IssuingKeysRotated {
                generation,
                signs_from: signs_from.unwrap_or(now),
                dropped_old: overlap.is_none(),
            })?;
            Ok(generation)
        })
    }

    /// Replaces the keys that the verifier serves with. What the old ones signed stays valid.
    pub(crate) fn renew(&self, anchor: Option<&Path>, now: Timestamp) -> anyhow::Result<()> {
        let anchor_key = self.anchor_key(anchor)?;
        let role = Role::Web.to_string();
        let web = Credentials::from_pem(&role, &self.stored_key(&role)?)?;
        let web = self.trust.anchor().check(web.chain(), Role::Web)?;
        self.change(now, |tx| {
            let verifier_key = put_role_keys(
                tx,
                &self.vault,
                self.trust.anchor(),
                &anchor_key,
                &web.label().name,
            )?;
            Ok(tx.log().record(Event::KeysRenewed { verifier_key }).map(drop)?)
        })
    }
}

impl Installation {
    /// Moves from the master key of the configuration in `old` to that of the present one.
    pub(crate) fn change_master_key(&self, old: &Path, now: Timestamp) -> anyhow::Result<()> {
        let old = Config::load(old, &self.0)?.master_key;
        let config = self.config()?;
        ensure!(old != config.master_key, "verifier.toml still names the old master key");
        let old = master::open(&old, false)?;
        let store = Store::connect(&config.database, false)?;
        let (_, trust) = store
            .write(now, |tx| tx.schema().upgrade().and_then(|()| self.vault_and_trust(tx, &*old)))?
            .into_inner();
        let new = master::open(&config.master_key, true)?;
        let kind = match config.master_key {
            MasterKeySettings::File { .. } => "file",
            MasterKeySettings::Pkcs11(_) => "pkcs11",
        };
        store.with_evidence_kind(trust.evidence_kind()).write(now, |tx| {
            Vault::rewrap(tx, &*old, &*new)?;
            tx.log().record(Event::MasterKeyChanged { kind: kind.to_owned() })
        })?;
        Ok(())
    }
}
