//! Signing a job's statement (what ran, on which inputs, with which outputs) as a receipt, and checking it.

use base64::prelude::{BASE64_STANDARD, Engine};
use sealroom_appraisal::{Accepted, Appraiser, Endorsements, Policy, Refusal, Report};
use sealroom_credentials::vc::Signed;
use sealroom_identity::{
    Anchor, LaunchDocument, PrivateKey, PublicKey, SandboxId, cose, length_prefixed,
};
use sealroom_util::{EvidenceKind, Timestamp};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha512};

use crate::Statement;

/// The largest receipt.
pub const MAX_BYTES: usize = 32 << 20;
const CONTENT_TYPE: &str = "application/vnd.sealroom.receipt.v1+json";

/// Why a receipt is rejected, whatever its evidence.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The receipt cannot be parsed.
    #[error("expected a job's receipt: {0}")]
    Malformed(String),
    /// Its parts do not belong together.
    #[error("the receipt was changed: {0}")]
    Changed(String),
}

fn malformed(cause: impl ToString) -> Error {
    Error::Malformed(sealroom_util::Printable(&format!("{:.200}", cause.to_string())).to_string())
}

fn changed(cause: impl ToString) -> Error {
    Error::Changed(cause.to_string())
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Payload {
    /// JSON as a string, so that the report covers its exact bytes.
    statement: String,
    key: PublicKey,
    /// In base 64, like each of the next.
    report: String,
    endorsements: Vec<String>,
    credential: String,
    /// A time at which the credential was valid. A job may outlast its verifier.
    credential_at: Timestamp,
}

fn report_data(key: &PublicKey, statement: &str) -> [u8; 64] {
    let statement = Sha512::digest(statement);
    Sha512::digest(length_prefixed(&[b"sealroom receipt v1", key.as_der(), &statement])).into()
}

/// A statement that waits for its report.
pub struct Draft {
    key: PrivateKey,
    statement: String,
}

impl Draft {
    /// Generates the key that will sign the statement.
    pub fn new(statement: &Statement) -> Result<Self, Error> {
        Ok(Self {
            key: PrivateKey::generate().map_err(malformed)?,
            statement: serde_json::to_string(statement).map_err(malformed)?,
        })
    }

    /// What the report must hold.
    pub fn report_data(&self) -> [u8; 64] {
        report_data(self.key.public(), &self.statement)
    }

    /// `endorsements` are the DER certificates and CRLs that check `report`. The sandbox's
    /// `credential` was valid at `credential_at`.
    pub fn sign(
        self,
        report: &[u8],
        endorsements: &[Vec<u8>],
        credential: &[u8],
        credential_at: Timestamp,
    ) -> Result<Vec<u8>, Error> {
        let payload = Payload {
            statement: self.statement,
            key: self.key.public().clone(),
            report: BASE64_STANDARD.encode(report),
            endorsements: endorsements.iter().map(|der| BASE64_STANDARD.encode(der)).collect(),
            credential: BASE64_STANDARD.encode(credential),
            credential_at,
        };
        cose::sign(&self.key, CONTENT_TYPE, serde_json::to_vec(&payload).map_err(malformed)?)
            .map_err(malformed)
    }
}

/// A receipt whose parts belong to its report. The report is not yet appraised (checked against trusted roots
/// and a policy), so anyone could have made it up.
#[derive(Debug)]
pub struct Unappraised {
    statement: Statement,
    launch: LaunchDocument,
    report: Report,
    endorsements: Endorsements,
    credential: (Vec<u8>, Timestamp),
}

impl Unappraised {
    /// Checks the signature, and that the report covers the key and the statement.
    pub fn read(bytes: &[u8]) -> Result<Self, Error> {
        if bytes.len() > MAX_BYTES {
            return Err(malformed(format!("it has at most {MAX_BYTES} bytes")));
        }
        let content = cose::read(bytes).map_err(malformed)?.payload.unwrap_or_default();
        let payload: Payload = serde_json::from_slice(&content).map_err(malformed)?;
        match cose::verify(bytes, CONTENT_TYPE, std::slice::from_ref(&payload.key)) {
            Ok(_) => {}
            Err(error @ cose::CoseError::ContentType { .. }) => return Err(malformed(error)),
            Err(error) => return Err(changed(error)),
        }
        let decode = |text: &String| BASE64_STANDARD.decode(text).map_err(malformed);
        let report = Report::parse(&decode(&payload.report)?).map_err(malformed)?;
        let mut endorsements = Endorsements::default();
        for text in &payload.endorsements {
            endorsements.add_der(&decode(text)?).map_err(malformed)?;
        }
        if *report.report_data().as_bytes() != report_data(&payload.key, &payload.statement) {
            return Err(changed("its report covers another statement or key"));
        }
        let statement: Statement = serde_json::from_str(&payload.statement).map_err(malformed)?;
        if statement.launch_digest != report.measurement() {
            let expected = report.measurement();
            let actual = statement.launch_digest;
            return Err(changed(format!("expected the launch digest {expected}, found {actual}")));
        }
        let launch = LaunchDocument::open(
            statement.launch_document.as_bytes(),
            report.host_data().as_bytes(),
        )
        .map_err(changed)?;
        Ok(Self {
            statement,
            launch,
            report,
            endorsements,
            credential: (decode(&payload.credential)?, payload.credential_at),
        })
    }

    /// The finish time that the receipt claims.
    pub fn finished_at(&self) -> Timestamp {
        self.statement.finished_at
    }

    /// Lets the reader add certificates and CRLs.
    pub fn endorsements(&mut self) -> &mut Endorsements {
        &mut self.endorsements
    }

    /// Appraises the report. `policy` must name the launch digest, or say that it skips that.
    pub fn appraise(
        self,
        appraiser: &Appraiser,
        mut policy: Policy,
        at: Timestamp,
    ) -> Result<VerifiedReceipt, Refusal> {
        let Self { statement, launch, report, endorsements, credential } = self;
        // `read` has already tied HOST_DATA and REPORT_DATA to the statement.
        if policy.unset_keys().contains(&"host_data") {
            policy = policy.expecting_host_data(report.host_data());
        }
        let policy = policy.expecting_report_data(report.report_data());
        let accepted = appraiser.appraise(&report, &endorsements, &policy, at).into_accepted()?;
        Ok(VerifiedReceipt { statement, launch, accepted, credential })
    }
}

/// A statement by the code that its launch digest names. Only [`Unappraised::appraise`] makes one.
#[derive(Debug, Clone)]
pub struct VerifiedReceipt {
    statement: Statement,
    launch: LaunchDocument,
    accepted: Accepted,
    credential: (Vec<u8>, Timestamp),
}

impl VerifiedReceipt {
    /// What that code says.
    pub fn statement(&self) -> &Statement {
        &self.statement
    }

    /// The launch document: its trust domain, its workload, and whether it was locked.
    pub fn launch(&self) -> &LaunchDocument {
        &self.launch
    }

    /// The report and the checks that it passed.
    pub fn accepted(&self) -> &Accepted {
        &self.accepted
    }

    /// The sandbox that ran the job.
    pub fn sandbox_id(&self) -> SandboxId {
        SandboxId::of_report_id(self.accepted.report().report_id().as_bytes())
    }

    /// Checks that the verifier of `anchor`, a trust domain's root key, accepted this sandbox's code for its
    /// workload. The launch document alone does not show that, since a host can start any code with it.
    pub fn verify_credential(&self, anchor: &Anchor) -> Result<(), String> {
        let own = self.launch.anchor();
        if own != anchor {
            return Err(format!("a sandbox of {} with the anchor {}", own.domain, own.key.id()));
        }
        let (credential, at) = &self.credential;
        let verified = Signed::read(credential).and_then(|signed| signed.verify(anchor, *at));
        let verified =
            verified.map_err(|refusal| format!("its credential: {refusal}"))?.skip_status();
        let subject = &verified.credential().credential_subject;
        let is_own = (subject.spiffe_id.sandbox, subject.launch_digest, &subject.workload)
            == (self.sandbox_id(), self.statement.launch_digest, self.launch.workload());
        is_own.then_some(()).ok_or_else(|| format!("the credential of {}", subject.spiffe_id))
    }

    /// Checks that the statement names `expected` as its kind of evidence, if it names any.
    pub fn verify_evidence_kind(&self, expected: EvidenceKind) -> Result<(), String> {
        match self.statement.evidence_kind {
            Some(stated) if stated != expected => {
                Err(format!("expected the evidence kind {expected}, found {stated}"))
            }
            Some(_) | None => Ok(()),
        }
    }

    /// The kind of evidence that it rests on. A bring-up domain tests on real hardware without confidentiality.
    /// AMD's roots alone cannot identify one, but its launch document does.
    pub fn evidence_kind(&self) -> EvidenceKind {
        match self.accepted.evidence_kind() {
            EvidenceKind::Amd if self.launch.anchor().non_confidential => EvidenceKind::BringUp,
            kind => kind,
        }
    }

    /// Whether it rests on simulated or bring-up evidence.
    pub fn simulated(&self) -> bool {
        self.evidence_kind().is_non_confidential()
    }
}
