//! The attester's keys, and the proofs that it makes.

use std::io;
use std::sync::Arc;

use sealroom_credentials::{HandshakeClaims, Holder};
use sealroom_handshake::{Challenge, Evidence, Proof, Prover};
use sealroom_identity::{Chain, KeyError, PrivateKey};
use tokio::sync::Mutex;

use crate::report::ReportSource;

/// With AMD's sizes this many fit in one handshake message.
const MAX_ENDORSEMENTS: usize = 24;

pub(crate) struct Identity {
    key: PrivateKey,
    holder: Holder,
    source: Arc<Mutex<ReportSource>>,
    enrolment: Mutex<Enrolment>,
}

/// What the verifier last gave. Empty before the first enrolment.
#[derive(Clone, Default)]
pub(crate) struct Enrolment {
    pub(crate) certificates: Chain,
    pub(crate) endorsements: Vec<Vec<u8>>,
}

impl Identity {
    pub(crate) fn new(source: ReportSource) -> Result<Self, KeyError> {
        Ok(Self {
            key: PrivateKey::generate()?,
            holder: Holder::generate()?,
            source: Arc::new(Mutex::new(source)),
            enrolment: Mutex::default(),
        })
    }

    /// The key of the sandbox's DIDs.
    pub(crate) fn holder(&self) -> &Holder {
        &self.holder
    }

    pub(crate) async fn set_enrolment(&self, enrolment: Enrolment) {
        *self.enrolment.lock().await = enrolment;
    }
}

impl Prover for Identity {
    fn key(&self) -> &PrivateKey {
        &self.key
    }

    async fn prove(&self, challenge: Challenge) -> io::Result<Proof> {
        let claims = HandshakeClaims::new(self.holder.key()).to_bytes();
        let report_data = challenge.report_data(&claims);
        // The lock is taken first, so a host that withholds reports ties up only one thread.
        let mut source = Arc::clone(&self.source).lock_owned().await;
        let signed =
            tokio::task::spawn_blocking(move || source.report(report_data.as_bytes())).await??;

        let Enrolment { certificates, endorsements: known } = self.enrolment.lock().await.clone();
        let endorsements = joined(signed.endorsements.to_der(), known);
        let evidence = Evidence::sev_snp(signed.report.as_bytes().to_vec(), endorsements, claims);
        Ok(Proof::new(certificates, Some(evidence)))
    }
}

/// The host may lack an intermediate or a CRL, and the verifier's leaf is stale after a firmware
/// update, so peers get both sets.
fn joined(mut offered: Vec<Vec<u8>>, mut known: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    known.retain(|der| !offered.contains(der));
    offered.extend(known);
    offered.truncate(MAX_ENDORSEMENTS);
    offered
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_sets_are_shown_once_and_within_the_limit() {
        assert_eq!(joined(vec![vec![1], vec![2]], vec![vec![2], vec![3]]), [[1], [2], [3]]);
        assert_eq!(
            joined(Vec::new(), (0..99).map(|byte| vec![byte]).collect()).len(),
            MAX_ENDORSEMENTS
        );
    }
}
