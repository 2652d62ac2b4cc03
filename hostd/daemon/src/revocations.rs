//! The clients that a tenant's verifier has revoked. They lose this host's resources too.

use std::collections::HashSet;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use sealroom_formats::Sha256Digest;
use sealroom_identity::tls;
use sealroom_proto::ASK_FOR_REVOCATIONS;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::config::Tenant;

/// Some 250,000 keys.
const MAX_BYTES: u64 = 16 << 20;
const INTERVAL: Duration = Duration::from_secs(5);

/// Nothing leaves it, since a restored verifier may have forgotten a revocation.
#[derive(Debug, Default)]
pub(crate) struct Revocations(RwLock<HashSet<Sha256Digest>>);

impl Revocations {
    pub(crate) fn contain(&self, key: &Sha256Digest) -> bool {
        self.0.read().unwrap_or_else(PoisonError::into_inner).contains(key)
    }

    pub(crate) fn add(&self, keys: HashSet<Sha256Digest>) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).extend(keys);
    }
}

pub(crate) async fn follow(tenant: Arc<Tenant>, tls: TlsConnector) {
    let mut is_failing = false;
    loop {
        let fetched = tokio::time::timeout(2 * INTERVAL, fetch(&tenant.verifier, &tls))
            .await
            .unwrap_or_else(|late| Err(late.into()));
        if let (Err(error), false) = (&fetched, is_failing) {
            tracing::warn!(domain = %tenant.anchor.domain, cause = format!("{error:#}"), "cannot learn of revocations");
        }
        is_failing = fetched.map(|keys| tenant.revoked.add(keys)).is_err();
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn fetch(address: &str, tls: &TlsConnector) -> anyhow::Result<HashSet<Sha256Digest>> {
    let (mut stream, mut keys) = (TcpStream::connect(address).await?, String::new());
    stream.write_u8(ASK_FOR_REVOCATIONS).await?;
    tls.connect(tls::unnamed_server(), stream)
        .await?
        .take(MAX_BYTES)
        .read_to_string(&mut keys)
        .await?;
    Ok(keys.lines().map(str::parse).collect::<Result<_, _>>()?)
}
