//! The label that gives a certified key its one role.

use std::fmt;

use crate::TrustDomain;

/// The name in the anchor's label in a bring-up domain, which only tests a new machine. Such a
/// domain takes AMD's evidence, but is marked as simulated because the host can enter its guests.
pub(crate) const BRING_UP: &str = "bring-up";
const PREFIX: &str = "urn:sealroom:v1:";

/// What a key is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// The pinned root key of a trust domain. It only certifies the keys of other roles.
    Anchor,
    /// The verifier's TLS key.
    Verifier,
    /// Signs attester certificates.
    AttesterCa,
    /// Signs client certificates.
    ClientCa,
    /// The key of one guest's attester, the first process in the VM.
    Attester,
    /// A client that uses the workloads that list it.
    Client,
    /// A client that also defines workloads, stores secrets and revokes other clients.
    Administrator,
    /// A client that only reads the audit log.
    Auditor,
    /// A host daemon, which only fetches the list of revoked clients.
    Host,
    /// Signs X.509 SVIDs.
    SvidCa,
    /// Signs JWT SVIDs.
    SvidJwt,
    /// Signs Verifiable Credentials and status lists.
    CredentialIssuer,
    /// The TLS key of the verifier's public documents.
    Web,
}

impl Role {
    /// The roles that the client CA certifies.
    pub const CLIENTS: [Self; 4] = [Self::Client, Self::Administrator, Self::Auditor, Self::Host];
    const ALL: [Self; 13] = [
        Self::Anchor,
        Self::Verifier,
        Self::AttesterCa,
        Self::ClientCa,
        Self::Attester,
        Self::Client,
        Self::Administrator,
        Self::Auditor,
        Self::Host,
        Self::SvidCa,
        Self::SvidJwt,
        Self::CredentialIssuer,
        Self::Web,
    ];

    /// Whether this role may launch sandboxes, claim them (take them as its own) and enter them.
    pub fn uses_sandboxes(self) -> bool {
        matches!(self, Self::Client | Self::Administrator)
    }

    /// The one role that may certify this one.
    pub(crate) fn issuer(self) -> Self {
        match self {
            Self::Attester => Self::AttesterCa,
            Self::Client | Self::Administrator | Self::Auditor | Self::Host => Self::ClientCa,
            Self::Anchor
            | Self::Verifier
            | Self::AttesterCa
            | Self::ClientCa
            | Self::SvidCa
            | Self::SvidJwt
            | Self::CredentialIssuer
            | Self::Web => Self::Anchor,
        }
    }

    fn as_str(self) -> &'static str {
        match self {
            Self::Anchor => "anchor",
            Self::Verifier => "verifier",
            Self::AttesterCa => "attester-ca",
            Self::ClientCa => "client-ca",
            Self::Attester => "attester",
            Self::Client => "client",
            Self::Administrator => "administrator",
            Self::Auditor => "auditor",
            Self::Host => "host",
            Self::SvidCa => "svid-ca",
            Self::SvidJwt => "svid-jwt",
            Self::CredentialIssuer => "credential-issuer",
            Self::Web => "web",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A certificate's only URI: `urn:sealroom:v1:<amd|simulated>:<domain>:<role>:<name>`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Label {
    /// Whether the trust domain takes simulated or bring-up evidence. The URI then says `simulated`.
    pub non_confidential: bool,
    /// The trust domain.
    pub domain: TrustDomain,
    /// What the key is for.
    pub role: Role,
    /// The client's name, the sandbox's ID, the web key's DNS name, or the credential issuer's
    /// Ed25519 key. An anchor's may be `bring-up`. Empty for the other roles.
    pub name: String,
}

impl Label {
    pub(crate) fn parse(uri: &str) -> Option<Self> {
        let parts: Vec<_> = uri.strip_prefix(PREFIX)?.splitn(4, ':').collect();
        let [evidence, domain, role, name] = parts[..] else {
            return None;
        };
        Some(Self {
            non_confidential: match evidence {
                "simulated" => true,
                "amd" => false,
                _ => return None,
            },
            domain: domain.parse().ok()?,
            role: Role::ALL.into_iter().find(|known| known.as_str() == role)?,
            name: name.to_owned(),
        })
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let evidence = if self.non_confidential { "simulated" } else { "amd" };
        write!(f, "{PREFIX}{evidence}:{}:{}:{}", self.domain, self.role, self.name)
    }
}
