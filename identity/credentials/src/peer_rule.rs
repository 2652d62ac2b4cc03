//! Which sandboxes may be peers: those that a workload may talk to over a mutually attested
//! connection.

use std::fmt;
use std::str::FromStr;

use sealroom_identity::{TrustDomain, WorkloadName};
use sealroom_util::{Measurement, serde_as_text};

use crate::vc::Subject;
use crate::{Cause, Refusal};

/// `[DOMAIN/]WORKLOAD[=DIGEST]`. Without a launch digest, the workload's own verifier decides what it runs.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct PeerRule {
    domain: Option<TrustDomain>,
    workload: WorkloadName,
    launch_digest: Option<Measurement>,
}

impl PeerRule {
    /// The rule that lists the workload and the image of `subject`.
    pub fn of(subject: &Subject) -> Self {
        let id = &subject.spiffe_id;
        Self {
            domain: Some(id.domain.clone()),
            workload: id.workload.clone(),
            launch_digest: Some(subject.launch_digest),
        }
    }

    /// The trust domain, if the rule names one.
    pub fn domain(&self) -> Option<&TrustDomain> {
        self.domain.as_ref()
    }

    /// The workload.
    pub fn workload(&self) -> &WorkloadName {
        &self.workload
    }

    /// Succeeds if one of `rules`, which are of the domain `own`, lists `subject`.
    pub fn admit(rules: &[Self], own: &TrustDomain, subject: &Subject) -> Result<(), Refusal> {
        let id = &subject.spiffe_id;
        let actual = subject.launch_digest;
        let name = format!("{}/{}", id.domain, id.workload);
        let named = rules.iter().filter(|rule| {
            rule.domain().unwrap_or(own) == &id.domain && rule.workload == id.workload
        });
        let mut pinned = Vec::new();
        for rule in named {
            match rule.launch_digest {
                Some(digest) if digest != actual => pinned.push(digest.to_string()),
                _ => return Ok(()),
            }
        }
        Err(if pinned.is_empty() {
            Cause::Peer.refusal("a workload that is listed as a peer", name)
        } else {
            Cause::Peer.refusal(
                format_args!("{name} with the launch digest {}", pinned.join(" or ")),
                actual,
            )
        })
    }
}

impl fmt::Display for PeerRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.domain.iter().try_for_each(|domain| write!(f, "{domain}/"))?;
        write!(f, "{}", self.workload)?;
        self.launch_digest.iter().try_for_each(|digest| write!(f, "={digest}"))
    }
}

impl FromStr for PeerRule {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let parse = || {
            let (name, launch_digest) = match text.split_once('=') {
                Some((name, digest)) => (name, Some(digest.parse().ok()?)),
                None => (text, None),
            };
            let (domain, workload) = match name.split_once('/') {
                Some((domain, workload)) => (Some(domain.parse().ok()?), workload),
                None => (None, name),
            };
            Some(Self { domain, workload: workload.parse().ok()?, launch_digest })
        };
        parse().ok_or_else(|| Cause::Malformed.refusal("[DOMAIN/]WORKLOAD[=LAUNCH_DIGEST]", text))
    }
}

serde_as_text!(PeerRule);
