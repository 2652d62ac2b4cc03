//! Waiting for running guests to tell the verifier that they have applied a change, such as new
//! rules or secrets.

use std::time::{Duration, Instant};

use sealroom_identity::SandboxId;
use sealroom_proto::v1::ListUnconfirmedRequest;

use crate::link::call;
use crate::records::parse;
use crate::{Client, Error, Party};

const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

impl Client {
    /// Polls until no sandbox that `request` selects is unconfirmed, and returns those left.
    pub(crate) async fn await_guests(
        &self,
        request: ListUnconfirmedRequest,
    ) -> Result<Vec<SandboxId>, Error> {
        let start = Instant::now();
        loop {
            let left =
                call(Party::Verifier, self.verifier().await?.list_unconfirmed(request.clone()))
                    .await?;
            if left.sandbox_ids.is_empty() || start.elapsed() > CONFIRMATION_TIMEOUT {
                return left.sandbox_ids.iter().map(parse).collect();
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
