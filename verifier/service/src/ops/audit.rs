//! Reading the audit log.

use sealroom_audit::merkle::Hash;
use sealroom_identity::SandboxId;
use sealroom_util::Timestamp;

use super::Verifier;
use crate::access::{Action, Caller};
use crate::error::Error;

const PROOFS_PER_PAGE: u32 = 100;

impl Verifier {
    /// The current checkpoint, and the proof that the log extends its first `earlier_size` records.
    pub(crate) fn checkpoint(
        &self,
        earlier_size: u64,
        now: Timestamp,
    ) -> Result<(String, Vec<Hash>), Error> {
        self.store.read(now, |tx| {
            Ok((tx.log().checkpoint(&self.log_key)?, tx.log().consistency(earlier_size)?))
        })
    }

    pub(crate) fn inclusion_proofs(
        &self,
        caller: &Caller,
        id: SandboxId,
        start: u64,
        now: Timestamp,
    ) -> Result<Vec<String>, Error> {
        self.store.read(now, |tx| {
            caller.authorise(tx, Action::GetInclusionProofs(&tx.sandboxes().get(id)?))?;
            tx.log().inclusion_proofs(&self.log_key, id, start, PROOFS_PER_PAGE)
        })
    }
}
