//! The `Administration` service.

use sealroom_proto::v1;
use sealroom_rpc::{field, optional_field};
use tonic::Request;

use super::{About, Reply, Service, views};
use crate::error::Error;

#[tonic::async_trait]
impl v1::administration_server::Administration for Service {
    async fn list_clients(
        &self,
        request: Request<v1::ListClientsRequest>,
    ) -> Reply<v1::ListClientsResponse> {
        let after = optional_field("page", &request.get_ref().page)?;
        self.answer(&request, About::Domain, move |verifier, caller, now| {
            let (page, next) = verifier.clients(caller, after, now)?;
            Ok(v1::ListClientsResponse {
                certificates: page.into_iter().map(views::certificate).collect(),
                next_page: next.map(|key| key.to_string()).unwrap_or_default(),
            })
        })
        .await
    }

    async fn revoke_client(
        &self,
        request: Request<v1::RevokeClientRequest>,
    ) -> Reply<v1::RevokeClientResponse> {
        let name = field("name", &request.get_ref().name)?;
        let key = optional_field("key", &request.get_ref().key)?;
        self.answer(&request, About::Domain, move |verifier, caller, now| {
            let (revoked, killed) = verifier.revoke_client(caller, &name, key, now)?;
            Ok(v1::RevokeClientResponse {
                revoked_certificates: revoked.try_into().map_err(Error::internal)?,
                killed_sandboxes: killed.try_into().map_err(Error::internal)?,
            })
        })
        .await
    }

    async fn confirm_restore(
        &self,
        request: Request<v1::ConfirmRestoreRequest>,
    ) -> Reply<v1::ConfirmRestoreResponse> {
        self.answer(&request, About::Domain, |verifier, caller, now| {
            verifier.confirm_restore(caller, now).map(|()| v1::ConfirmRestoreResponse {})
        })
        .await
    }

    async fn list_revocations(
        &self,
        request: Request<v1::ListRevocationsRequest>,
    ) -> Reply<v1::ListRevocationsResponse> {
        self.answer(&request, About::Domain, |verifier, _, now| {
            Ok(v1::ListRevocationsResponse {
                keys: verifier.store.read(now, |tx| tx.clients().revoked_keys())?,
            })
        })
        .await
    }
}
