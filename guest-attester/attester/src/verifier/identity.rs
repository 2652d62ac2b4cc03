//! Getting the sandbox's SVIDs and its W3C Verifiable Credential.

use std::sync::Arc;

use anyhow::Context;
use sealroom_credentials::json;
use sealroom_credentials::vc::Credential;
use sealroom_identity::PrivateKey;
use sealroom_ipc::{Bytes, IssuedIdentity, Secret};
use sealroom_proto::v1::issue_jwt_svid_response::Decision;
use sealroom_proto::{SecretValue, v1};
use sealroom_util::Timestamp;

use super::deadlines::Deadline;
use super::link::no_answer;
use super::{LinkError, State, Verifier, undecided};

impl Verifier {
    pub(crate) async fn jwt_svid(&self, audiences: Vec<String>) -> Result<SecretValue, LinkError> {
        let request = &v1::IssueJwtSvidRequest { audiences };
        let answer = self.queued(|client| client.ask(request));
        match answer.await?.decision.ok_or_else(undecided)? {
            Decision::Token(token) => Ok(token),
            Decision::Refused(reason) => Err(LinkError::Refused(reason)),
        }
    }

    /// Each SVID gets a new key.
    pub(super) fn identity_request(
        &self,
        state: &mut State,
    ) -> Result<(PrivateKey, v1::IssueIdentityRequest), LinkError> {
        let svid_key = state
            .unused_svid_key
            .take()
            .map_or_else(PrivateKey::generate, Ok)
            .map_err(no_answer)?;
        let host =
            state.web_host.as_ref().ok_or_else(|| no_answer("this guest has not enrolled"))?;
        let holder = self.identity.holder();
        let document =
            holder.document(host, &self.id, self.anchor.non_confidential, self.link.date());
        let request = v1::IssueIdentityRequest {
            svid_key: svid_key.public().as_der().to_vec(),
            did_document: document.map_err(no_answer)?,
        };
        Ok((svid_key, request))
    }

    pub(super) async fn renew_identity(&self, state: &mut State) -> Result<(), LinkError> {
        let (svid_key, request) = &self.identity_request(state)?;
        let answer = self.link.call(|client| client.ask(request));
        let issued = parse(answer.await?, svid_key).map_err(no_answer)?;
        self.identity.set_credential(issued.credential_cose.0.clone());
        self.expiry.send_replace(Some(Deadline::at(issued.expires_at, self.link.date())));
        self.issued.send_replace(Some(Arc::new(issued)));
        Ok(())
    }
}

fn parse(
    answer: v1::IssueIdentityResponse,
    svid_key: &PrivateKey,
) -> anyhow::Result<IssuedIdentity> {
    let issued = answer.identity.context("the answer has no identity")?;
    let credential: Credential =
        json::typed(&json::parse(issued.credential_json.as_bytes())?, "a credential")?;
    Ok(IssuedIdentity {
        subject: credential.credential_subject,
        expires_at: Timestamp::from_unix(issued.expires_at)?,
        svid: Bytes(issued.svid),
        svid_key: Secret(SecretValue::new(svid_key.to_pkcs8()?.to_vec())),
        did_document: issued.did_document,
        credential_json: issued.credential_json,
        credential_jwt: issued.credential_jwt,
        credential_cose: Bytes(issued.credential_cose),
        bundles: answer.bundles,
    })
}
