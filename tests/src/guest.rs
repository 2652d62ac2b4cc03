//! A guest with no VM: the real handshake, on a simulated chip.

use std::io;
use std::sync::LazyLock;

use sealroom_credentials::{HandshakeClaims, Holder};
use sealroom_fake_amd::{Blueprint, Factory, FakeAmd, Model};
use sealroom_handshake::{Challenge, Evidence, Proof, Prover, Rejection, UnverifiedProof};
use sealroom_identity::tls::TlsKey;
use sealroom_identity::{Anchor, LaunchDocument, PrivateKey, Role, SandboxId};
use sealroom_proto::v1::attestation_client::AttestationClient;
use sealroom_proto::v1::{self, admit_response};
use sealroom_rpc::Transport;
use tonic::Status;

use crate::Caller;
use crate::verifier::dial;

pub(crate) static CHIP: LazyLock<FakeAmd> = LazyLock::new(|| {
    Factory::generate().unwrap().build(&Blueprint::new(Model::default())).unwrap()
});
pub(crate) const MEASUREMENT: [u8; 48] = [1; 48];

/// A guest of the workload `job`.
pub struct Guest {
    /// The fields of its attestation reports.
    pub launch: sealroom_fake_amd::Guest,
    key: PrivateKey,
    holder: Holder,
    anchor: Anchor,
}

impl Guest {
    /// With a new key and a new ID.
    pub fn new(anchor: &Anchor) -> Self {
        let key = PrivateKey::generate().unwrap();
        let launch = sealroom_fake_amd::Guest {
            measurement: MEASUREMENT,
            host_data: LaunchDocument::new(anchor.clone(), "job".parse().unwrap()).host_data(),
            report_id: *key.public().id().as_bytes(),
            ..Default::default()
        };
        Self { launch, key, holder: Holder::generate().unwrap(), anchor: anchor.clone() }
    }

    /// Its sandbox's ID.
    pub fn id(&self) -> SandboxId {
        SandboxId::of_report_id(&self.launch.report_id)
    }

    /// Attests to the verifier at `address`.
    pub async fn connect(&self, address: &str) -> Result<Transport, Status> {
        let check = async |verifier: UnverifiedProof| {
            verifier.certified(&self.anchor, Role::Verifier).map_err(Rejection::from)
        };
        let attested = sealroom_handshake::initiate(dial(address).await?, self, check).await;
        Ok(Transport::new(attested.map_err(|error| Status::unauthenticated(error.to_string()))?.0)
            .await?)
    }

    /// Attests and enrols: registers with the verifier as a new guest.
    pub async fn enrol(&self, address: &str) -> Result<Transport, Status> {
        let link = self.connect(address).await?;
        AttestationClient::new(link.clone())
            .enrol(v1::EnrolRequest { revision: sealroom_proto::GUEST_REVISION })
            .await
            .map(|_| link)
    }

    /// Requests an identity, and then a JWT SVID. The guest must have been claimed (taken by a client).
    pub async fn take_token(&self, address: &str, audience: &str) -> Result<(), Status> {
        let mut link = AttestationClient::new(self.connect(address).await?);
        let enrolled = link.enrol(v1::EnrolRequest { revision: sealroom_proto::GUEST_REVISION });
        let host = enrolled.await?.into_inner().web_host.parse().unwrap();
        let domain = self.anchor.domain.clone();
        let workload = "job".parse().unwrap();
        let id = sealroom_identity::SpiffeId { domain, workload, sandbox: self.id() };
        let request = v1::IssueIdentityRequest {
            svid_key: PrivateKey::generate().unwrap().public().as_der().to_vec(),
            did_document: self
                .holder
                .document(&host, &id, true, sealroom_util::Timestamp::now())
                .unwrap(),
        };
        link.issue_identity(request).await?;
        link.issue_jwt_svid(v1::IssueJwtSvidRequest { audiences: vec![audience.into()] })
            .await
            .map(drop)
    }

    /// Asks the verifier whether `client` may use this sandbox, and returns the names of the secrets that it got.
    pub async fn admit(link: &Transport, client: &Caller) -> Result<Vec<String>, Status> {
        let request = v1::AdmitRequest {
            revision: sealroom_proto::GUEST_REVISION,
            client_certificates: client.credentials.chain().clone(),
            secrets_revision: 0,
        };
        match AttestationClient::new(link.clone())
            .admit(request)
            .await?
            .into_inner()
            .decision
            .unwrap()
        {
            admit_response::Decision::Admitted(admission) => {
                Ok(admission.secrets.into_iter().map(|it| it.name).collect())
            }
            admit_response::Decision::Refused(reason) => Err(Status::permission_denied(reason)),
        }
    }
}

impl Prover for Guest {
    fn key(&self) -> &dyn TlsKey {
        &self.key
    }

    async fn prove(&self, challenge: Challenge) -> io::Result<Proof> {
        let claims = HandshakeClaims::new(self.holder.key()).to_bytes();
        let report_data = *challenge.report_data(&claims).as_bytes();
        let report = CHIP.sign(&sealroom_fake_amd::Guest { report_data, ..self.launch });
        let chain = vec![CHIP.intermediate_der().to_vec(), CHIP.leaf_der().to_vec()];
        Ok(Proof::new(Vec::new(), Some(Evidence::sev_snp(report.to_vec(), chain, claims))))
    }
}
