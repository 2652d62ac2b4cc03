//! The two ends of a handshake.

use std::io;
use std::sync::{LazyLock, Mutex};

use sealroom_appraisal::{Appraiser, Policy, Roots};
use sealroom_fake_amd::{FakeAmd, Guest};
use sealroom_handshake::{
    Attested, Challenge, Connection, Evidence, HandshakeError, Proof, Prover, Rejection,
    UnverifiedProof, initiate, respond,
};
use sealroom_identity::PrivateKey;
use sealroom_identity::tls::TlsKey;
use sealroom_util::Timestamp;
use tokio::io::{DuplexStream, duplex};

pub(crate) const ALPN: &[u8] = b"sealroom-attested/1";
pub(crate) const REPORT_ID: [u8; 32] = [7; 32];
pub(crate) const CLAIMS: &[u8] = b"claims";
/// It skips REPORT_DATA, which must make no difference.
const POLICY: &str =
    "version = 1\n[guest]\nmeasurement = 'skip'\nhost_data = 'skip'\nreport_data = 'skip'";

static CHIP: LazyLock<FakeAmd> = LazyLock::new(|| FakeAmd::generate().unwrap());

pub(crate) type Outcome<P> = Result<(Connection<DuplexStream>, P), HandshakeError<String>>;
pub(crate) type Verdict<P> = Result<P, Rejection<String>>;
type MakeProof = dyn Fn(&Challenge) -> io::Result<Proof> + Sync;

pub(crate) struct Party {
    pub(crate) key: PrivateKey,
    pub(crate) shown: Mutex<Vec<Proof>>,
    make: Box<MakeProof>,
}

impl Party {
    pub(crate) fn new(make: impl Fn(&Challenge) -> io::Result<Proof> + Sync + 'static) -> Self {
        Self { key: PrivateKey::generate().unwrap(), shown: Mutex::default(), make: Box::new(make) }
    }

    pub(crate) fn guest() -> Self {
        Self::editing(|_| {})
    }

    /// A guest whose evidence is changed after it was signed.
    pub(crate) fn editing(edit: impl Fn(&mut Evidence) + Sync + 'static) -> Self {
        Self::new(move |challenge| {
            let report_data = *challenge.report_data(CLAIMS).as_bytes();
            let report =
                CHIP.sign(&Guest { report_data, report_id: REPORT_ID, ..Guest::default() });
            let chain = vec![CHIP.leaf_der().to_vec(), CHIP.intermediate_der().to_vec()];
            let mut evidence = Evidence::sev_snp(report.to_vec(), chain, CLAIMS.to_vec());
            edit(&mut evidence);
            Ok(Proof::new(Vec::new(), Some(evidence)))
        })
    }

    pub(crate) fn showing(proof: Proof) -> Self {
        Self::new(move |_| Ok(proof.clone()))
    }
}

impl Prover for Party {
    fn key(&self) -> &dyn TlsKey {
        &self.key
    }

    async fn prove(&self, challenge: Challenge) -> io::Result<Proof> {
        let proof = (self.make)(&challenge)?;
        self.shown.lock().unwrap().push(proof.clone());
        Ok(proof)
    }
}

pub(crate) async fn appraise(peer: UnverifiedProof) -> Verdict<Attested> {
    let appraiser = Appraiser::new(Roots::simulated(CHIP.root_der()).unwrap());
    let policy = Policy::from_toml(POLICY.as_bytes()).unwrap();
    let evidence = peer.evidence().map_err(|error| error.to_string())?;
    Ok(evidence
        .appraise(&appraiser, policy, Timestamp::now())
        .map_err(|refusal| refusal.to_string())?)
}

pub(crate) async fn accept(peer: UnverifiedProof) -> Verdict<UnverifiedProof> {
    Ok(peer)
}

pub(crate) fn pipe() -> (DuplexStream, DuplexStream) {
    duplex(1 << 16)
}

/// Runs a handshake. Each side is a prover and its check of the other. The initiator comes first.
pub(crate) async fn meet<P, Q>(
    initiator: (&impl Prover, impl AsyncFnOnce(UnverifiedProof) -> Verdict<P>),
    responder: (&impl Prover, impl AsyncFnOnce(UnverifiedProof) -> Verdict<Q>),
) -> (Outcome<P>, Outcome<Q>) {
    let (near, far) = pipe();
    tokio::join!(
        initiate(near, initiator.0, |peer| initiator.1(peer)),
        respond(far, responder.0, |peer| responder.1(peer))
    )
}

#[track_caller]
pub(crate) fn fails<P>(outcome: Outcome<P>, cause: &str) {
    let error = outcome.map(drop).unwrap_err().to_string();
    assert!(error.contains(cause), "expected {cause}, found {error}");
}
