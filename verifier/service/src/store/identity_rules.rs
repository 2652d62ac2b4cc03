//! What a workload's policy says about its sandboxes' identities and peers.

use std::collections::BTreeSet;
use std::time::Duration;

use sealroom_credentials::PeerRule;
use sealroom_identity::TrustDomain;
use serde::{Deserialize, Serialize};

use crate::error::Error;

pub(crate) const MAX_IDENTITY_LIFETIME: Duration = Duration::from_secs(3600);
const MIN_LIFETIME: Duration = Duration::from_secs(15);
const DEFAULT_LIFETIME_SECONDS: u32 = 900;
const MAX_ENTRIES: usize = 32;
const MAX_AUDIENCE_BYTES: usize = 256;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct IdentityRules {
    pub(crate) lifetime_seconds: u32,
    pub(crate) audiences: BTreeSet<String>,
    pub(crate) federates_with: BTreeSet<TrustDomain>,
    pub(crate) peers: BTreeSet<PeerRule>,
}

/// A field that is `None` is left unchanged.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct IdentityChange {
    pub(crate) lifetime_seconds: Option<u32>,
    pub(crate) audiences: Option<BTreeSet<String>>,
    pub(crate) federates_with: Option<BTreeSet<TrustDomain>>,
    pub(crate) peers: Option<BTreeSet<PeerRule>>,
}

impl Default for IdentityRules {
    fn default() -> Self {
        Self {
            lifetime_seconds: DEFAULT_LIFETIME_SECONDS,
            audiences: BTreeSet::new(),
            federates_with: BTreeSet::new(),
            peers: BTreeSet::new(),
        }
    }
}

impl IdentityRules {
    pub(crate) fn lifetime(&self) -> Duration {
        Duration::from_secs(self.lifetime_seconds.into())
    }

    pub(crate) fn apply(&mut self, change: IdentityChange) {
        self.lifetime_seconds = change.lifetime_seconds.unwrap_or(self.lifetime_seconds);
        if let Some(audiences) = change.audiences {
            self.audiences = audiences;
        }
        if let Some(domains) = change.federates_with {
            self.federates_with = domains;
        }
        if let Some(peers) = change.peers {
            self.peers = peers;
        }
    }

    pub(crate) fn check_limits(&self) -> Result<(), Error> {
        let invalid = |message| Err(Error::Invalid(message));
        if !(MIN_LIFETIME..=MAX_IDENTITY_LIFETIME).contains(&self.lifetime()) {
            return invalid(format!(
                "expected an identity lifetime of {} to {} seconds, found {}",
                MIN_LIFETIME.as_secs(),
                MAX_IDENTITY_LIFETIME.as_secs(),
                self.lifetime_seconds
            ));
        }
        if self.audiences.len().max(self.federates_with.len()).max(self.peers.len()) > MAX_ENTRIES {
            return invalid(format!(
                "a workload has at most {MAX_ENTRIES} audiences, and as many federated domains and peers"
            ));
        }
        let plain = |text: &String| {
            (1..=MAX_AUDIENCE_BYTES).contains(&text.len()) && !text.contains(char::is_control)
        };
        if !self.audiences.iter().all(plain) {
            return invalid(format!(
                "expected audiences of 1 to {MAX_AUDIENCE_BYTES} bytes, each on one line"
            ));
        }
        Ok(())
    }
}
