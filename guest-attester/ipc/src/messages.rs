//! The messages between the attester and its proxy.
//!
//! A peer is another sandbox that this one calls, or is called by. A command manifest is a named list, in the
//! workload's rules, of the files, hosts and secrets that a command may use.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;

use sealroom_credentials::http_signature::HttpRequest;
use sealroom_handshake::PeerChallenge;
use sealroom_identity::{PublicKey, SandboxId, SecretName};
use sealroom_proto::{SecretValue, v1};
use sealroom_rules::{Destination, Subject};
use sealroom_util::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::{IssuedIdentity, Policy, SandboxCa};

/// The first message to each new proxy process.
#[derive(Serialize, Deserialize)]
pub struct Start {
    /// The same CA for each process, since running programs have loaded its certificate.
    pub ca: SandboxCa,
    /// The public half of the attester key.
    pub attester_key: PublicKey,
    /// How many proxy processes came before this one.
    pub restarts: u32,
}

/// A message from the attester. A command that has a reply comes with a socket for the reply.
#[derive(Serialize, Deserialize)]
pub enum Command {
    /// The policy from now on.
    SetPolicy(Policy),
    /// The identity from now on.
    SetIdentity(Box<IssuedIdentity>),
    /// Serve the connection that comes with this.
    Serve(Listener),
    /// Answer a DNS query of the commands under this command manifest. The reply is the answer's bytes.
    Resolve {
        /// `None` for the workload's own network namespace.
        manifest: Option<String>,
        /// The unparsed packet.
        query: Bytes,
    },
    /// Reply with the signed A2A card of the agent on this port, as JSON text.
    GetCard(u16),
    /// Post JSON to an agent, and reply with an [`AgentReply`].
    CallAgent {
        /// On the workload's loopback.
        port: u16,
        /// The URL's path.
        path: String,
        /// The request's body.
        body: Bytes,
    },
}

/// Where a connection arrived.
#[derive(Clone, Serialize, Deserialize)]
pub enum Listener {
    /// TCP from the workload, for the network.
    Egress {
        /// The command manifest of the network namespace that it came from.
        manifest: Option<String>,
        /// Set for a loopback port that a rule forwards to the host.
        destination: Option<Destination>,
    },
    /// TCP from the workload, for a peer.
    ToPeer,
    /// A peer's stream, which the attester relays.
    FromPeer,
    /// The socket of the SPIFFE Workload API.
    Spiffe,
    /// The socket at which the workload uses its DIDs.
    Identity,
}

/// Everything that the proxy can ask of the attester. [`crate::AttesterClient`] has the replies.
#[derive(Serialize, Deserialize)]
#[allow(missing_docs, reason = "the client's methods describe the fields")]
pub enum Request {
    Dial { destination: Destination, generation: u64 },
    DialPeer(SandboxId),
    DialWorkload(u16),
    Consult(Question),
    IssueJwtSvid(Vec<String>),
    GetDate,
    AdmitPeer { key: PublicKey, credential: Bytes },
    SignTlsHandshake(Bytes),
    ProveToPeer(PeerChallenge),
    Present(Presentation),
    SignHttpRequest(HttpRequest),
    SignCard(Value),
}

/// Why a request or a command failed.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum CallError {
    /// The request is malformed.
    #[error("{0}")]
    Invalid(String),
    /// The request is refused.
    #[error("{0}")]
    Denied(String),
    /// There is no answer, so a retry may succeed.
    #[error("{0}")]
    Unavailable(String),
}

impl CallError {
    /// A [`Self::Denied`].
    pub fn denied(cause: impl Display) -> Self {
        Self::Denied(cause.to_string())
    }

    /// A [`Self::Unavailable`].
    pub fn unavailable(cause: impl Display) -> Self {
        Self::Unavailable(cause.to_string())
    }
}

impl From<io::Error> for CallError {
    fn from(error: io::Error) -> Self {
        Self::unavailable(error)
    }
}

/// What the verifier is asked before a request goes out or a command starts.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Question {
    /// The request or the command.
    pub subject: Subject,
    /// The brokered secrets whose values are needed.
    pub secrets: Vec<SecretName>,
    /// Whether a JWT SVID is needed for the rule's token exchange.
    pub wants_svid: bool,
}

/// The verifier's consent, which it has recorded.
#[derive(Default, Serialize, Deserialize)]
pub struct Consent {
    /// The real values, for this request alone.
    pub secrets: BTreeMap<String, Secret>,
    /// The JWT SVID, if it was asked for.
    pub svid: Option<Secret>,
}

/// The verifier has admitted a peer's credential. Its evidence must still meet these terms.
#[derive(Serialize, Deserialize)]
pub struct PeerAdmission {
    /// The certificates of the `trust.pem` of the peer's domain.
    pub trust: Vec<Bytes>,
    /// The policy that the peer's attestation evidence must meet, as the verifier sent it.
    #[serde(with = "protobuf")]
    pub policy: v1::AppraisalPolicy,
    /// The peer, as `[DOMAIN/]WORKLOAD[=LAUNCH_DIGEST]`.
    pub rule: String,
    /// The verifier's date.
    pub date: Timestamp,
}

/// Whom the sandbox's credential is presented to.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Presentation {
    /// The relying party's nonce.
    pub challenge: String,
    /// The relying party.
    pub audience: String,
    /// How it is secured.
    #[serde(default)]
    pub form: PresentationForm,
}

/// How a presentation is secured.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PresentationForm {
    /// As a JWT.
    #[default]
    Jwt,
    /// With a Data Integrity proof.
    DataIntegrity,
}

/// An agent's HTTP response.
#[derive(Serialize, Deserialize)]
pub struct AgentReply {
    /// Its status code.
    pub status: u16,
    /// Its body.
    pub body: Bytes,
}

/// Carries a gRPC message in its own encoding.
mod protobuf {
    use prost::Message;
    use serde::{Deserializer, Serializer, de};

    pub(super) fn serialize<S: Serializer>(
        message: &impl Message,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        hex::serialize(message.encode_to_vec(), serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>, M: Message + Default>(
        deserializer: D,
    ) -> Result<M, D::Error> {
        let bytes: Vec<u8> = hex::deserialize(deserializer)?;
        M::decode(&*bytes).map_err(de::Error::custom)
    }
}

/// Bytes in a message.
#[derive(Clone, Serialize, Deserialize)]
pub struct Bytes(#[serde(with = "hex")] pub Vec<u8>);

/// A secret in a message. Both programs wipe all memory that they free.
#[derive(Clone)]
pub struct Secret(pub SecretValue);

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        hex::serialize(self.0.expose(), serializer)
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        hex::deserialize(deserializer).map(|bytes| Self(SecretValue::new(bytes)))
    }
}
