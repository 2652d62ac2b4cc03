//! The `Audit` service.
//!
//! A *receipt* here is the inclusion proof of one audit record, not a job receipt.

use sealroom_proto::v1;
use sealroom_rpc::field;
use tonic::Request;

use super::{About, Reply, Service};

#[tonic::async_trait]
impl v1::audit_server::Audit for Service {
    async fn get_checkpoint(
        &self,
        request: Request<v1::GetCheckpointRequest>,
    ) -> Reply<v1::GetCheckpointResponse> {
        let earlier_size = request.get_ref().earlier_size;
        self.answer(&request, About::Domain, move |verifier, _, now| {
            let (checkpoint, proof) = verifier.checkpoint(earlier_size, now)?;
            Ok(v1::GetCheckpointResponse {
                checkpoint,
                consistency: proof.iter().map(|hash| hash.as_bytes().to_vec()).collect(),
            })
        })
        .await
    }

    async fn read_log(&self, request: Request<v1::ReadLogRequest>) -> Reply<v1::ReadLogResponse> {
        let v1::ReadLogRequest { start, end } = *request.get_ref();
        self.answer(&request, About::Domain, move |verifier, _, now| {
            let (lines, next) = verifier.store.read(now, |tx| tx.log().export(start, end))?;
            Ok(v1::ReadLogResponse { lines, next })
        })
        .await
    }

    async fn get_salt(&self, request: Request<v1::GetSaltRequest>) -> Reply<v1::GetSaltResponse> {
        let record = request.get_ref().record;
        self.answer(&request, About::Domain, move |verifier, caller, now| {
            Ok(v1::GetSaltResponse {
                salt: verifier
                    .inspect(caller, now, |tx| tx.commitments().salt(record, &verifier.vault))?,
            })
        })
        .await
    }

    async fn list_receipts(
        &self,
        request: Request<v1::ListReceiptsRequest>,
    ) -> Reply<v1::ListReceiptsResponse> {
        let id = field("sandbox_id", &request.get_ref().sandbox_id)?;
        let start = request.get_ref().start;
        self.answer(&request, About::Sandbox(id), move |verifier, caller, now| {
            Ok(v1::ListReceiptsResponse {
                receipts: verifier.inclusion_proofs(caller, id, start, now)?,
            })
        })
        .await
    }
}
