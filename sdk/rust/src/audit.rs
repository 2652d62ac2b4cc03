//! The verifier's audit log.

use std::io::Write;
use std::time::Duration;

use sealroom_audit::{Checkpoint, InclusionProof, export};
use sealroom_identity::SandboxId;
use sealroom_proto::v1;
use sealroom_proto::v1::audit_client::AuditClient;
use sealroom_rpc::Transport;
use sealroom_util::Sha256Digest;

use crate::link::call;
use crate::records::malformed;
use crate::{Client, Error, Party};

const MAX_PAGE_BYTES: usize = 16 << 20;
const BUSY_PAUSE: Duration = Duration::from_millis(250);
const MAX_BUSY_TRIES: u32 = 20;

/// The calls that read the audit log. From [`Client::audit`].
#[derive(Clone, Copy)]
pub struct Audit<'a> {
    client: &'a Client,
}

impl Client {
    /// Reads the verifier's audit log.
    pub fn audit(&self) -> Audit<'_> {
        Audit { client: self }
    }
}

impl Audit<'_> {
    /// The salt of a record's commitment: the salted hash that the log holds in place of a request
    /// or command. With it, an auditor can check what the record was about.
    pub async fn salt(self, record: u64) -> Result<[u8; 32], Error> {
        let salt =
            call(Party::Verifier, self.service().await?.get_salt(v1::GetSaltRequest { record }))
                .await?
                .salt;
        salt.try_into().map_err(|_| malformed("a salt has 32 bytes"))
    }

    /// The log's state now, and the proof that it extends `earlier`. Check that proof with
    /// [`Checkpoint::require_extends`].
    pub async fn checkpoint(
        self,
        earlier: Option<&Checkpoint>,
    ) -> Result<(Checkpoint, Vec<Sha256Digest>), Error> {
        let request =
            v1::GetCheckpointRequest { earlier_size: earlier.map_or(0, Checkpoint::size) };
        let response = call(Party::Verifier, self.service().await?.get_checkpoint(request)).await?;
        let hash =
            |bytes: &Vec<u8>| bytes[..].try_into().map(Sha256Digest::from_bytes).map_err(malformed);
        let checkpoint = Checkpoint::open(response.checkpoint.as_bytes(), &self.client.anchor)
            .map_err(malformed)?;
        Ok((checkpoint, response.consistency.iter().map(hash).collect::<Result<_, _>>()?))
    }

    /// Writes the whole log, up to the checkpoint that it returns.
    pub async fn export(self, mut out: impl Write) -> Result<Checkpoint, Error> {
        let (checkpoint, _) = self.checkpoint(None).await?;
        let unwritable = |error| Error::input(format!("cannot write the export: {error}"));
        writeln!(out, "{}", export::header(&checkpoint)).map_err(unwritable)?;
        let end = checkpoint.size();
        let mut start = 0;
        let mut tries = 0;
        while start < end {
            match call(
                Party::Verifier,
                self.service().await?.read_log(v1::ReadLogRequest { start, end }),
            )
            .await
            {
                Ok(page) if page.next > start => {
                    out.write_all(&page.lines).map_err(unwritable)?;
                    start = page.next;
                    tries = 0;
                }
                Ok(_) => return Err(malformed("a page of the log is empty")),
                // A long export runs into the rate limit.
                Err(error)
                    if error.kind() == crate::ErrorKind::Unavailable(Party::Verifier)
                        && tries < MAX_BUSY_TRIES =>
                {
                    tries += 1;
                    tokio::time::sleep(BUSY_PAUSE).await;
                }
                Err(error) => return Err(error),
            }
        }
        out.flush().map_err(unwritable).map(|()| checkpoint)
    }

    /// The inclusion proofs for a sandbox's claim by a client, its secret releases and its end,
    /// oldest first. Each shows that one record is in the log under a signed checkpoint.
    pub async fn inclusion_proofs(self, id: SandboxId) -> Result<Vec<InclusionProof>, Error> {
        let mut receipts = Vec::<InclusionProof>::new();
        loop {
            let start = receipts.last().map_or(0, |last| last.record().index + 1);
            let request = v1::ListReceiptsRequest { sandbox_id: id.to_string(), start };
            for text in
                call(Party::Verifier, self.service().await?.list_receipts(request)).await?.receipts
            {
                receipts.push(
                    InclusionProof::open(text.as_bytes(), self.client.trust())
                        .map_err(malformed)?,
                );
            }
            if receipts.last().is_none_or(|last| last.record().index < start) {
                return Ok(receipts);
            }
        }
    }

    async fn service(self) -> Result<AuditClient<Transport>, Error> {
        Ok(AuditClient::new(self.client.verifier.transport().await?)
            .max_decoding_message_size(MAX_PAGE_BYTES))
    }
}
