//! Clients' certificates, and confirming the verifier's restore from a backup.

use sealroom_identity::{ClientName, SandboxId};
use sealroom_proto::v1;
use sealroom_proto::v1::administration_client::AdministrationClient;
use sealroom_rpc::Transport;
use sealroom_util::{Sha256Digest, Timestamp};
use serde::Serialize;

use crate::link::call;
use crate::records::{parse, time};
use crate::{Client, Error, Party};

/// A certificate that was issued to a client.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Certificate {
    /// The client that it was issued to.
    pub name: ClientName,
    /// `administrator`, `client`, `auditor` or `host`.
    pub role: String,
    /// The ID of its key.
    pub key: Sha256Digest,
    /// When it expires.
    pub expires_at: Timestamp,
    /// Whether it was revoked.
    pub revoked: bool,
}

/// What revoking a client did.
#[derive(Debug, Clone, Copy, Serialize)]
#[non_exhaustive]
pub struct Revocation {
    /// How many certificates were revoked.
    pub certificates: u32,
    /// How many sandboxes were killed because those certificates had claimed (taken as their own)
    /// or connected to them. See [`Administration::await_revocation`].
    pub sandboxes: u32,
}

/// The calls that administer the trust domain. From [`Client::administration`].
#[derive(Clone, Copy)]
pub struct Administration<'a> {
    client: &'a Client,
}

impl Client {
    /// Manages clients' certificates, and confirms a restore of the verifier.
    pub fn administration(&self) -> Administration<'_> {
        Administration { client: self }
    }
}

impl Administration<'_> {
    /// The client certificates that have not expired, in order of name.
    pub async fn certificates(self) -> Result<Vec<Certificate>, Error> {
        let mut certificates = Vec::new();
        let mut page = String::new();
        loop {
            let response = call(
                Party::Verifier,
                self.service().await?.list_clients(v1::ListClientsRequest { page }),
            )
            .await?;
            for it in response.certificates {
                certificates.push(Certificate {
                    name: parse(it.name)?,
                    role: it.role,
                    key: parse(it.key)?,
                    expires_at: time(it.expires_at)?,
                    revoked: it.revoked,
                });
            }
            page = response.next_page;
            if page.is_empty() {
                certificates.sort_by(|a, b| (&a.name, a.expires_at).cmp(&(&b.name, b.expires_at)));
                return Ok(certificates);
            }
        }
    }

    /// Revokes one certificate of `name`, or with `None` all.
    pub async fn revoke_client(
        self,
        name: &ClientName,
        key: Option<Sha256Digest>,
    ) -> Result<Revocation, Error> {
        let request = v1::RevokeClientRequest {
            name: name.to_string(),
            key: key.map(|key| key.to_string()).unwrap_or_default(),
        };
        let done = call(Party::Verifier, self.service().await?.revoke_client(request)).await?;
        Ok(Revocation { certificates: done.revoked_certificates, sandboxes: done.killed_sandboxes })
    }

    /// Lets a restored verifier release secrets again.
    pub async fn confirm_restore(self) -> Result<(), Error> {
        call(Party::Verifier, self.service().await?.confirm_restore(v1::ConfirmRestoreRequest {}))
            .await
            .map(drop)
    }

    async fn service(self) -> Result<AdministrationClient<Transport>, Error> {
        self.client.verifier.transport().await.map(AdministrationClient::new)
    }

    /// Waits up to 5 s for the sandboxes that revoking client `name` has killed to confirm it.
    /// Returns those that have not.
    pub async fn await_revocation(self, name: &ClientName) -> Result<Vec<SandboxId>, Error> {
        let request = v1::ListUnconfirmedRequest { client: name.to_string(), ..Default::default() };
        self.client.await_guests(request).await
    }
}
