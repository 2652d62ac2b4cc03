//! What a waiting guest does ahead of its first admission.

use std::hint::black_box;

use prost::Message;
use sealroom_credentials::json;
use sealroom_identity::Role;
use sealroom_ipc::Policy;
use sealroom_proto::v1;
use sealroom_proto::v1::admit_response::Decision;
use sealroom_rules::Rules;

use super::Verifier;

impl Verifier {
    /// Checks the client CA's signature, which is cached, and makes the first SVID's key.
    pub(crate) async fn warm_up(&self) {
        let mut state = self.state.lock().await;
        drop(self.anchor.check(&state.client_ca, Role::ClientCa));
        if let Ok((key, request)) = self.identity_request(&mut state) {
            black_box((key.to_pkcs8().ok(), json::parse(request.did_document.as_bytes()).ok()));
            state.unused_svid_key = Some(key);
        }
        black_box(rehearse_admission());
    }
}

/// Reads a made-up admission into a policy that nothing uses, so that an emulator has that code translated.
fn rehearse_admission() -> Option<Policy> {
    let mut policy = Policy::default();
    let admission = v1::Admission {
        rules: Some((&*policy.rules).into()),
        secrets: vec![v1::Secret { name: "key".to_owned(), content: None }],
        setup: Some(v1::Setup::default()),
        ..Default::default()
    };
    let decision = Some(Decision::Admitted(admission));
    let sent = v1::AdmitResponse { decision, ..Default::default() }.encode_to_vec();
    let received = v1::AdmitResponse::decode(bytes::Bytes::from(sent)).ok()?;
    let Some(Decision::Admitted(admission)) = received.decision else { return None };
    policy.update(admission.rules.clone().map(Rules::try_from)?.ok(), Default::default());
    Some(policy)
}
