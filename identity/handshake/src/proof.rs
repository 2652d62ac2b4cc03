//! A proof: the certificates, evidence and credential by which one side of a handshake shows whose
//! TLS key it holds.

use std::io;

use sealroom_identity::tls::TlsKey;
use sealroom_identity::{Chain, Credentials};

use crate::{Challenge, Evidence, Proof};

/// One side of a handshake.
pub trait Prover: Sync {
    /// The key that TLS proves.
    fn key(&self) -> &dyn TlsKey;

    /// Makes this side's proof.
    fn prove(&self, challenge: Challenge) -> impl Future<Output = io::Result<Proof>> + Send;
}

impl Prover for Credentials {
    fn key(&self) -> &dyn TlsKey {
        self.key()
    }

    async fn prove(&self, _: Challenge) -> io::Result<Proof> {
        Ok(Proof::new(self.chain().clone(), None))
    }
}

impl Proof {
    /// Joins the parts. `certificates` may be empty.
    pub fn new(certificates: Chain, evidence: Option<Evidence>) -> Self {
        Self { certificates, evidence, ..Self::default() }
    }

    /// Adds a Verifiable Credential that names the sender's key.
    #[must_use]
    pub fn with_credential(self, credential: Vec<u8>) -> Self {
        Self { credential, ..self }
    }

    /// Asks that both sides prove themselves again at this interval.
    #[must_use]
    pub fn renewing_after(self, seconds: u32) -> Self {
        Self { renew_after_seconds: seconds, ..self }
    }

    /// Its form on the wire.
    pub fn to_bytes(&self) -> Vec<u8> {
        prost::Message::encode_to_vec(self)
    }
}

impl Evidence {
    pub(crate) const SEV_SNP: &str = "amd-sev-snp";
    /// The most certificates and CRLs in one proof: at AMD's sizes, this many fit in one message.
    /// It is below the limit of `Endorsements` to leave room for those that a verifier adds, since
    /// its audit record must hold no more than an auditor can read.
    pub const MAX_ENDORSEMENTS: usize = 24;

    /// An SEV-SNP `report` over [`Challenge::report_data`] of `claims`, with the DER certificates
    /// that check it.
    pub fn sev_snp(report: Vec<u8>, endorsements: Vec<Vec<u8>>, claims: Vec<u8>) -> Self {
        Self { kind: Self::SEV_SNP.to_owned(), report, endorsements, claims }
    }
}
