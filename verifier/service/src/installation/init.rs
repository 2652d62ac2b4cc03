//! The `init` command.
//!
//! It creates the *anchor*: the trust domain's root key, whose certificate is in `trust.pem`.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use sealroom_audit::record::Bytes;
use sealroom_credentials::did::WebHost;
use sealroom_identity::{Credentials, TrustBundle, TrustDomain};
use sealroom_util::{EvidenceKind, Timestamp, file};

use super::keys::{ANCHOR_LIFETIME, ROLE_LIFETIME, anchor_beside, put_role_keys, save_anchor};
use super::{CONFIG, Installation, TRUST, TRUST_BUNDLE, roots};
use crate::config;
use crate::error::Error;
use crate::keyring::Keyring;
use crate::store::{Store, Tx};
use crate::vault::{Vault, master};

/// The [`EvidenceKind`] of a new trust domain, with the root that it needs.
pub(crate) enum Evidence {
    Amd,
    /// Simulated evidence under this DER root.
    Simulated(Vec<u8>),
    /// AMD's evidence, from guests that are not protected from their host. It is marked as
    /// simulated.
    BringUp,
}

pub(crate) struct InitOptions {
    pub(crate) domain: TrustDomain,
    pub(crate) evidence: Evidence,
    pub(crate) web_host: WebHost,
    /// `None` for a file beside the state folder.
    pub(crate) anchor_file: Option<PathBuf>,
}

impl Installation {
    /// Fills the database in one transaction, and overwrites nothing. A `verifier.toml` that is
    /// already in the folder is obeyed.
    pub(crate) fn create(&self, options: InitOptions, now: Timestamp) -> anyhow::Result<()> {
        let InitOptions { domain, evidence, web_host, anchor_file } = options;
        // Stock gRPC clients know the verifier by this name alone.
        ensure!(
            web_host.name() != format!("verifier.{domain}"),
            "the web name must not be verifier.{domain}, which the verifier's own key has"
        );
        let (kind, simulated_root) = match evidence {
            Evidence::Amd => (EvidenceKind::Amd, None),
            Evidence::Simulated(root) => (EvidenceKind::Simulated, Some(root)),
            Evidence::BringUp => (EvidenceKind::BringUp, None),
        };
        let anchor_key = Credentials::new_anchor(domain, kind, now, ANCHOR_LIFETIME)?;
        roots(kind, simulated_root.as_deref())?;
        let certificates = anchor_key.chain().iter().cloned().chain(simulated_root).collect();
        let trust = TrustBundle::from_certificates(certificates)
            .context("the simulated root is an anchor")?;

        let anchor_file = anchor_file.map_or_else(|| anchor_beside(&self.0), Ok)?;
        for path in [&self.0.join(TRUST_BUNDLE), &anchor_file] {
            ensure!(
                !path.try_exists()?,
                "{} exists, and `init` overwrites nothing",
                path.display()
            );
        }
        let config = self.prepare()?;
        let master = master::open(&config.master_key, true)?;
        let initialise = |tx: &Tx<'_>| {
            tx.schema().create()?;
            let vault = Arc::new(Vault::create(tx, &*master)?);
            let anchor = trust.anchor();
            let certificates: Vec<_> = trust.certificates().into_iter().map(Bytes).collect();
            tx.keys().put(TRUST, vault.seal_key(TRUST, &serde_json::to_vec(&certificates)?)?)?;
            tx.epochs().begin_first(put_role_keys(
                tx,
                &vault,
                anchor,
                &anchor_key,
                web_host.name(),
            )?)?;
            Keyring::new(Arc::clone(&vault), anchor.clone()).add(
                tx,
                &anchor_key,
                None,
                ROLE_LIFETIME,
            )?;
            save_anchor(&anchor_file, &vault, &anchor_key)
                .context("name a file for the anchor's key with --anchor")
        };
        Store::connect(&config.database, true)?
            .with_evidence_kind(trust.evidence_kind())
            .write(now, |tx| initialise(tx).map_err(Error::from))?;
        tracing::info!(file = %anchor_file.display(), "the anchor's key is written; move it offline");
        self.unlock().map(drop)
    }

    /// Makes the folder and a default configuration, if they are missing.
    pub(super) fn prepare(&self) -> anyhow::Result<config::Config> {
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        made.with_context(|| self.0.display().to_string())?;
        if !self.0.join(CONFIG).try_exists()? {
            file::write_private(&self.0.join(CONFIG), config::DEFAULT.as_bytes())?;
        }
        self.config()
    }
}
