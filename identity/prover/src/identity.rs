//! This side's keys, and the proofs that it makes.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use sealroom_appraisal::Endorsements;
use sealroom_credentials::{HandshakeClaims, Holder};
use sealroom_handshake::{Challenge, Evidence, Proof, Prover};
use sealroom_identity::tls::TlsKey;
use sealroom_identity::{Chain, KeyError, PrivateKey, PublicKey};

/// A security processor. Its calls may block.
pub trait Reporter: Send + 'static {
    /// Requests a signed report over `report_data`.
    fn report(&mut self, report_data: &[u8; 64]) -> io::Result<SignedReport>;
}

/// A security processor's answer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SignedReport {
    /// The report.
    pub report: Vec<u8>,
    /// The certificates that the host offers, if any, in the table format of AMD's GHCB
    /// (guest-hypervisor communication) specification.
    pub certificate_table: Vec<u8>,
}

/// A handshake key and a DID key that were made in this VM, and the certificates and credential
/// presented with them.
pub struct Identity {
    key: PrivateKey,
    holder: Holder,
    reporter: Arc<tokio::sync::Mutex<dyn Reporter>>,
    attachments: Mutex<Attachments>,
}

#[derive(Clone)]
struct Attachments {
    certificates: Chain,
    endorsements: Vec<Vec<u8>>,
    credential: Vec<u8>,
}

impl Identity {
    /// Makes new keys.
    pub fn new(reporter: impl Reporter) -> Result<Self, KeyError> {
        let holder = Holder::generate()?;
        let attachments = Attachments {
            certificates: Vec::new(),
            endorsements: Vec::new(),
            credential: Vec::new(),
        };
        let reporter = Arc::new(tokio::sync::Mutex::new(reporter));
        Ok(Self {
            key: PrivateKey::generate()?,
            holder,
            reporter,
            attachments: Mutex::new(attachments),
        })
    }

    /// The key of its handshakes.
    pub fn public_key(&self) -> &PublicKey {
        self.key.public()
    }

    /// Signs a TLS handshake that another process runs. The signature alone gains nothing: peers
    /// also require evidence bound to that connection.
    pub fn sign_tls_handshake(&self, message: &[u8]) -> Result<Vec<u8>, KeyError> {
        self.key.sign_tls_handshake(message)
    }

    /// The key of its DIDs.
    pub fn holder(&self) -> &Holder {
        &self.holder
    }

    /// Presents these DER certificates and CRLs with each report, besides the host's. If the host
    /// offers no VCEK, peers need it from here.
    pub fn set_endorsements(&self, endorsements: Vec<Vec<u8>>) {
        self.attachments().endorsements = endorsements;
    }

    /// Presents a verifier's certificates for the handshake key.
    pub fn set_certificates(&self, certificates: Chain) {
        self.attachments().certificates = certificates;
    }

    /// Presents a verifier's credential, which names the handshake key.
    pub fn set_credential(&self, credential: Vec<u8>) {
        self.attachments().credential = credential;
    }

    /// A fresh report over `report_data`, and the DER certificates and CRLs that check it.
    pub async fn report(&self, report_data: [u8; 64]) -> io::Result<(Vec<u8>, Vec<Vec<u8>>)> {
        // The lock is taken first, so a host that stalls reports ties up only one thread.
        let mut reporter = Arc::clone(&self.reporter).lock_owned().await;
        let signed = tokio::task::spawn_blocking(move || reporter.report(&report_data)).await??;
        let offered = Endorsements::from_certificate_table(&signed.certificate_table)
            .map_err(io::Error::other)?;
        Ok((signed.report, joined(offered.to_der(), self.attachments().endorsements.clone())))
    }

    fn attachments(&self) -> MutexGuard<'_, Attachments> {
        self.attachments.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Prover for Identity {
    fn key(&self) -> &dyn TlsKey {
        &self.key
    }

    async fn prove(&self, challenge: Challenge) -> io::Result<Proof> {
        let Attachments { certificates, credential, .. } = self.attachments().clone();
        let claims = HandshakeClaims::new(self.holder.key()).to_bytes();
        let (report, endorsements) =
            self.report(*challenge.report_data(&claims).as_bytes()).await?;
        let evidence = Evidence::sev_snp(report, endorsements, claims);
        Ok(Proof::new(certificates, Some(evidence)).with_credential(credential))
    }
}

/// The host may lack an intermediate or a CRL, and the verifier's leaf is stale after a firmware
/// update, so peers get both sets. The verifier's set comes last and ends with its CRL, so a host
/// cannot push the CRL past the limit.
fn joined(mut offered: Vec<Vec<u8>>, known: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    offered.retain(|der| !known.contains(der));
    offered.extend(known);
    offered.split_off(offered.len().saturating_sub(Evidence::MAX_ENDORSEMENTS))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_sets_are_shown_once_and_within_the_limit() {
        assert_eq!(joined(vec![vec![1], vec![2]], vec![vec![2], vec![3]]), [[1], [2], [3]]);
        let padded = joined((0..99).map(|byte| vec![byte]).collect(), vec![b"crl".into()]);
        assert!(padded.len() == Evidence::MAX_ENDORSEMENTS && padded.contains(&b"crl".into()));
    }
}
