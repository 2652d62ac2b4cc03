//! The clients that a tenant's verifier has revoked. This host denies them access too.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::Context;
use sealroom_identity::tls;
use sealroom_proto::ASK_FOR_REVOCATIONS;
use sealroom_util::{Sha256Digest, file};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::config::TenantConfig;

/// Some 250,000 keys.
const MAX_BYTES: u64 = 16 << 20;
const INTERVAL: Duration = Duration::from_secs(5);

/// The IDs of revoked keys. None is ever removed, since a restored verifier may have forgotten a
/// revocation.
#[derive(Debug, Default)]
pub(crate) struct Revocations(RwLock<HashSet<Sha256Digest>>);

impl Revocations {
    pub(crate) fn contain(&self, key: &Sha256Digest) -> bool {
        self.0.read().unwrap_or_else(PoisonError::into_inner).contains(key)
    }

    pub(crate) fn add(&self, keys: HashSet<Sha256Digest>) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).extend(keys);
    }

    /// The verifier may be down when hostd starts, so the list is kept in a file.
    pub(crate) fn load(&self, path: &Path) -> anyhow::Result<()> {
        if path.try_exists()? {
            let keys = parse(&String::from_utf8_lossy(&file::read(path, MAX_BYTES)?));
            self.add(keys.with_context(|| path.display().to_string())?);
        }
        Ok(())
    }

    /// Writes the file if there are more keys than the `saved` ones. Returns the new count.
    fn save(&self, path: &Path, saved: usize) -> anyhow::Result<usize> {
        let keys = self.0.read().unwrap_or_else(PoisonError::into_inner).clone();
        if keys.len() > saved {
            let lines: String = keys.iter().map(|key| format!("{key}\n")).collect();
            file::write_private(path, lines.as_bytes())?;
        }
        Ok(keys.len())
    }
}

fn parse(keys: &str) -> anyhow::Result<HashSet<Sha256Digest>> {
    Ok(keys.lines().map(str::parse).collect::<Result<_, _>>()?)
}

/// Polls the tenant's verifier, and saves each new revocation to `path`.
pub(crate) async fn follow(
    tenant: TenantConfig,
    revoked: Arc<Revocations>,
    tls: TlsConnector,
    path: PathBuf,
) {
    let mut is_failing = false;
    let mut saved = 0;
    loop {
        let fetched = tokio::time::timeout(2 * INTERVAL, fetch(&tenant.verifier, &tls))
            .await
            .unwrap_or_else(|late| Err(late.into()))
            .and_then(|keys| {
                revoked.add(keys);
                revoked.save(&path, saved).map(|count| saved = count)
            });
        if let (Err(error), false) = (&fetched, is_failing) {
            tracing::warn!(domain = %tenant.anchor.domain, cause = format!("{error:#}"), "cannot fetch revocations");
        }
        is_failing = fetched.is_err();
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn fetch(address: &str, tls: &TlsConnector) -> anyhow::Result<HashSet<Sha256Digest>> {
    let mut stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let mut keys = String::new();
    stream.write_u8(ASK_FOR_REVOCATIONS).await?;
    tls.connect(tls::unnamed_server(), stream)
        .await?
        .take(MAX_BYTES)
        .read_to_string(&mut keys)
        .await?;
    parse(&keys)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revocation_outlasts_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let key = Sha256Digest::from_bytes([7; 32]);
        let path = folder.path().join("revoked");
        let [before, after] = <[Revocations; 2]>::default();
        before.load(&path).unwrap();
        before.add([key].into());
        before.save(&path, 0).unwrap();
        after.load(&path).unwrap();
        assert!(after.contain(&key));
    }
}
