//! A trust domain to test with, and its anchor (root key).

use std::sync::LazyLock;
use std::time::Duration;

use sealroom_identity::{Anchor, Certified, Credentials, Role, Terms};
use sealroom_util::{EvidenceKind, Timestamp};

pub(crate) const DAY: Duration = Duration::from_secs(24 * 3600);
pub(crate) static NOW: LazyLock<Timestamp> = LazyLock::new(Timestamp::now);

pub(crate) struct Domain {
    pub(crate) root: Credentials,
    pub(crate) anchor: Anchor,
}

impl Domain {
    /// Every domain has the same name, so only its key sets it apart.
    pub(crate) fn new(simulated: bool) -> Self {
        let domain = "example.org".parse().unwrap();
        let kind = if simulated { EvidenceKind::Simulated } else { EvidenceKind::Amd };
        let root = Credentials::new_anchor(Clone::clone(&domain), kind, *NOW, DAY).unwrap();
        let key = root.key().public().clone();
        Self { root, anchor: Anchor { domain, non_confidential: simulated, key } }
    }

    pub(crate) fn issue(&self, role: Role) -> Credentials {
        self.issue_on(terms(role))
    }

    pub(crate) fn issue_on(&self, terms: Terms<'_>) -> Credentials {
        let issuer = match terms.role {
            Role::Client => self.issue(Role::ClientCa),
            Role::Attester => self.issue(Role::AttesterCa),
            _ => self.root.clone(),
        };
        issuer.issue(terms).unwrap()
    }

    pub(crate) fn certified(&self, holder: &Credentials, role: Role) -> Certified {
        self.anchor.check(holder.chain(), role).unwrap().at(*NOW).unwrap()
    }
}

pub(crate) fn terms(role: Role) -> Terms<'static> {
    Terms { role, name: "name", now: *NOW, lifetime: DAY }
}

/// The key, then the certificates.
pub(crate) fn saved(credentials: &Credentials) -> Vec<pem::Pem> {
    let file = tempfile::NamedTempFile::new().unwrap();
    credentials.save(file.path()).unwrap();
    pem::parse_many(std::fs::read(file.path()).unwrap()).unwrap()
}
