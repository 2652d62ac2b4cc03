//! The certificates issued to clients. A certificate that is not listed here has no rights.

use sealroom_audit::record::{Actor, Bytes, Event};
use sealroom_identity::{Certified, Chain, ClientName, SandboxId};
use sealroom_util::{Sha256Digest, Timestamp};

use super::Tx;
use crate::access::Permit;
use crate::database::{Row, params};
use crate::error::Error;

pub(crate) struct ClientCertificate {
    pub(crate) holder: Actor,
    pub(crate) role: String,
    pub(crate) expires: Timestamp,
    /// The index of the audit record of its issuance.
    pub(crate) record: u64,
    pub(crate) is_revoked: bool,
}

fn certificate(row: &Row) -> Result<ClientCertificate, Error> {
    Ok(ClientCertificate {
        holder: Actor { client: row.parsed("name")?, key: row.parsed("key_id")? },
        role: row.get("role")?,
        expires: row.time("expires")?,
        record: row.get("audit")?,
        is_revoked: row.get("revoked")?,
    })
}

pub(crate) struct Clients<'t, 'c> {
    pub(super) tx: &'t Tx<'c>,
}

impl Clients<'_, '_> {
    pub(crate) fn register(&self, certified: &Certified, chain: &Chain) -> Result<(), Error> {
        let record = self.tx.log().record(Event::ClientIssued {
            certificates: chain.iter().cloned().map(Bytes).collect(),
        })?;
        let key = certified.key().id().to_string();
        let label = certified.label();
        let row = params![
            key,
            label.name.as_str(),
            label.role.to_string(),
            certified.until().unix(),
            record
        ];
        self.tx.execute("INSERT INTO clients VALUES ($1, $2, $3, $4, $5, 0)", row).map(drop)
    }

    pub(crate) fn find(&self, key: Sha256Digest) -> Result<Option<ClientCertificate>, Error> {
        Ok(self
            .tx
            .rows("SELECT * FROM clients WHERE key_id = $1", params![key.to_string()], certificate)?
            .pop())
    }

    pub(crate) fn list(
        &self,
        after: Option<Sha256Digest>,
        limit: usize,
    ) -> Result<Vec<ClientCertificate>, Error> {
        let query =
            "SELECT * FROM clients WHERE expires >= $1 AND key_id > $2 ORDER BY key_id LIMIT $3";
        self.tx.rows(
            query,
            params![
                self.tx.now.unix(),
                after.map(|key| key.to_string()).unwrap_or_default(),
                limit
            ],
            certificate,
        )
    }

    /// Includes expired certificates, because a connection into a sandbox can outlast its
    /// certificate.
    pub(crate) fn named(&self, name: &ClientName) -> Result<Vec<ClientCertificate>, Error> {
        self.tx.rows("SELECT * FROM clients WHERE name = $1", params![name.as_str()], certificate)
    }

    pub(crate) fn revoked_keys(&self) -> Result<Vec<String>, Error> {
        self.tx.rows(
            "SELECT key_id FROM clients WHERE revoked = 1 AND expires >= $1",
            params![self.tx.now.unix()],
            |row| row.get("key_id"),
        )
    }

    /// Notes that this certificate claimed or entered (connected to) `sandbox`, so that revoking it
    /// kills the sandbox.
    pub(super) fn note_entry(&self, permit: &Permit<'_>, sandbox: SandboxId) -> Result<(), Error> {
        let row = params![permit.actor().key.to_string(), sandbox.to_string()];
        self.tx.execute("INSERT INTO entries VALUES ($1, $2) ON CONFLICT DO NOTHING", row).map(drop)
    }

    /// Revokes a certificate and kills the sandboxes that it claimed or entered, since only
    /// stopping a guest closes its open connections. Returns how many were killed.
    pub(crate) fn revoke(&self, permit: &Permit<'_>, holder: Actor) -> Result<usize, Error> {
        let key = params![holder.key.to_string()];
        self.tx.execute("UPDATE clients SET revoked = 1 WHERE key_id = $1", key)?;
        self.tx.log().record(Event::ClientRevoked { by: permit.actor(), holder })?;
        let entered = "SELECT id FROM entries JOIN sandboxes ON sandbox = id WHERE key_id = $1 AND revoked = 0";
        let kill = |row: &Row| {
            let sandbox = self.tx.sandboxes().get(row.parsed("id")?)?;
            self.tx
                .sandboxes()
                .revoke(permit, &sandbox)
                .and_then(|()| self.tx.confirmations().await_stop(sandbox.id))
        };
        Ok(self.tx.rows(entered, key, kill)?.len())
    }
}
