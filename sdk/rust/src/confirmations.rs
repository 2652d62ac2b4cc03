//! Whether running guests have heard of a change.

use std::time::{Duration, Instant};

use sealroom_identity::{ClientName, SandboxId, WorkloadName};
use sealroom_proto::v1::ListUnconfirmedRequest;

use crate::link::call;
use crate::records::parse;
use crate::{Client, Error, Party};

const PATIENCE: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

impl Client {
    /// Waits up to 5 s for a workload's sandboxes to follow its latest rules and secrets. Returns
    /// those that have not confirmed it.
    pub async fn await_guests_of(&self, workload: &WorkloadName) -> Result<Vec<SandboxId>, Error> {
        self.await_guests(ListUnconfirmedRequest {
            workload: workload.to_string(),
            ..Default::default()
        })
        .await
    }

    /// The same for the sandboxes that revoking `client` has killed.
    pub async fn await_guests_killed_with(
        &self,
        client: &ClientName,
    ) -> Result<Vec<SandboxId>, Error> {
        self.await_guests(ListUnconfirmedRequest {
            client: client.to_string(),
            ..Default::default()
        })
        .await
    }

    async fn await_guests(&self, request: ListUnconfirmedRequest) -> Result<Vec<SandboxId>, Error> {
        let start = Instant::now();
        loop {
            let left =
                call(Party::Verifier, self.verifier().await?.list_unconfirmed(request.clone()))
                    .await?;
            if left.sandbox_ids.is_empty() || start.elapsed() > PATIENCE {
                return left.sandbox_ids.iter().map(parse).collect();
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
