//! Asking the verifier who may be a peer: another sandbox that this one calls, or is called by.

use std::sync::Arc;

use sealroom_identity::{PublicKey, SandboxId};
use sealroom_ipc::{Bytes, CallError, PeerAdmission, Policy};
use sealroom_proto::v1;
use sealroom_proto::v1::admit_peer_response::Decision as Admission;
use sealroom_proto::v1::confirm_peer_response::Decision as Confirmation;

use super::link::no_answer;
use super::{LinkError, Verifier, undecided};

impl Verifier {
    /// The current policy, if the sandbox may have peers at all.
    pub(crate) fn policy_for_peers(&self) -> Result<Arc<Policy>, CallError> {
        let policy = Arc::clone(&self.policy.borrow());
        if self.is_locked() {
            return Err(CallError::denied("a locked sandbox has no peers"));
        }
        if self.issued.borrow().is_none() || policy.has_expired {
            return Err(CallError::unavailable("this sandbox has no credentials in force"));
        }
        Ok(policy)
    }

    /// Succeeds if `id` is that of a running sandbox which this one may call.
    pub(crate) async fn confirm_peer(&self, id: SandboxId) -> Result<(), LinkError> {
        let request = &v1::ConfirmPeerRequest { sandbox_id: id.to_string() };
        let answer = self.queued(|client| client.ask(request));
        match answer.await?.decision.ok_or_else(undecided)? {
            Confirmation::Confirmed(_) => Ok(()),
            Confirmation::Refused(reason) => Err(LinkError::Refused(reason)),
            Confirmation::Undecided(reason) => Err(no_answer(reason)),
        }
    }

    /// Asks whether the holder of `key` and `credential` may be a peer.
    pub(crate) async fn admit_peer(
        &self,
        key: &PublicKey,
        credential: &[u8],
    ) -> Result<PeerAdmission, LinkError> {
        let request =
            &v1::AdmitPeerRequest { key: key.as_der().to_vec(), credential: credential.to_vec() };
        let _one_at_a_time = self.peer_admission.lock().await;
        let answer = self.link.call(|client| client.ask(request));
        match answer.await?.decision.ok_or_else(undecided)? {
            Admission::Admitted(v1::PeerTerms { trust, policy, rule }) => {
                let trust = trust.into_iter().map(Bytes).collect();
                let policy = policy.ok_or_else(undecided)?;
                Ok(PeerAdmission { trust, policy, rule, date: self.link.date() })
            }
            Admission::Undecided(reason) => Err(no_answer(reason)),
            Admission::Refused(reason) => Err(LinkError::Refused(reason)),
        }
    }
}
