//! What a sandbox may do at this moment.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use sealroom_identity::SecretName;
use sealroom_rules::{Action, Brokering, Destination, EgressRule, Labels, Rules};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

/// The default applies until a client has claimed (taken) the sandbox, and allows no egress.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Policy {
    /// The workload's rules.
    pub rules: Arc<Rules>,
    /// The data-classification labels of everything that the sandbox has received, such as `phi`. It may reach only
    /// destinations that are cleared for all of them.
    pub labels: Labels,
    /// One for each brokered secret.
    pub surrogates: BTreeMap<SecretName, Surrogate>,
    /// The environment variables that hold a secret or its surrogate.
    pub variables: BTreeMap<String, SecretName>,
    /// Rises each time that the open connections are cut.
    pub generation: u64,
    /// Cancels the connections that this generation allowed, in the process that holds it.
    #[serde(skip)]
    pub connections: CancellationToken,
    /// The sandbox's credentials have expired, so these rules may be out of date.
    pub has_expired: bool,
}

/// What the workload holds in place of a secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct Surrogate {
    /// Random, and worthless outside this sandbox.
    pub text: String,
    /// The destinations, and the places in a request, in which the proxy puts the real value.
    pub brokering: Brokering,
    /// Rises whenever that value may have changed.
    pub revision: u64,
}

/// A random text to stand for a credential.
pub fn new_surrogate() -> io::Result<String> {
    let mut random = [0; 24];
    aws_lc_rs::rand::fill(&mut random).map_err(io::Error::other)?;
    Ok(format!("sealroom-surrogate-{}", hex::encode(random)))
}

impl Policy {
    /// Takes new rules and more labels. If that changes anything, all open connections are cut.
    pub fn update(&mut self, rules: Option<Rules>, labels: Labels) {
        let rules = rules.filter(|rules| *rules != *self.rules);
        if rules.is_some() || !labels.is_subset(&self.labels) {
            self.cut_connections();
            self.labels.extend(labels);
            self.rules = rules.map_or_else(|| Arc::clone(&self.rules), Arc::new);
        }
    }

    /// Cuts all connections, and allows no new one while `has_expired` stays set.
    pub fn expire(&mut self) {
        self.has_expired = true;
        self.cut_connections();
    }

    fn cut_connections(&mut self) {
        self.generation += 1;
        std::mem::take(&mut self.connections).cancel();
    }

    /// Replaces this policy with the attester's `next`, and cuts the connections if the attester has.
    pub fn replace_with(&mut self, mut next: Self) {
        if next.generation == self.generation {
            next.connections = self.connections.clone();
        } else {
            self.connections.cancel();
        }
        *self = next;
    }

    /// Whether any request at all could go to `destination`. The attester checks this before it dials,
    /// whatever the proxy has decided.
    pub fn may_dial(&self, destination: &Destination) -> bool {
        let grants = |rule: &&EgressRule| {
            rule.action != Action::Deny && self.labels.is_subset(&rule.cleared_for)
        };
        let mut exchanges = self
            .rules
            .egress
            .rules()
            .iter()
            .filter(grants)
            .filter_map(|it| it.token_exchange.as_ref());
        let denies_all = |rule: &EgressRule| {
            rule.action == Action::Deny && rule.methods.is_empty() && rule.paths.is_empty()
        };
        let rules = || self.rules.egress.of(destination);
        !self.has_expired
            && (rules().any(|rule| grants(&rule)) && !rules().any(denies_all)
                || exchanges.any(|exchange| exchange.endpoint.destination == *destination))
    }

    /// Returns the secret's surrogate, which a new version does not change.
    pub fn broker(&mut self, name: SecretName, brokering: Brokering) -> io::Result<&str> {
        let (text, revision) = match self.surrogates.remove(&name) {
            Some(old) => (old.text, old.revision + 1),
            None => (new_surrogate()?, 0),
        };
        Ok(&self.surrogates.entry(name).or_insert(Surrogate { text, brokering, revision }).text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy() -> Policy {
        let text = b"version = 1
egress = [
  { host = 'open.test' },
  { host = 'cleared.test', cleared_for = ['phi'] },
  { host = 'denied.test', action = 'deny' },
  { host = '*.wide.test' },
  { host = 'closed.wide.test', action = 'deny' },
  { host = 'partly.wide.test', action = 'deny', methods = ['POST'] },
  { host = 'api.test', token_exchange = { endpoint = 'https://sts.test/token', svid_audience = 'sts' } },
]";
        Policy { rules: Arc::new(Rules::from_toml(text).unwrap()), ..Policy::default() }
    }

    #[test]
    fn only_a_destination_that_a_rule_grants_for_its_labels_may_be_dialled() {
        let reached = |policy: &Policy| {
            let hosts = [
                "open.test",
                "open.test:80",
                "cleared.test",
                "denied.test",
                "closed.wide.test",
                "partly.wide.test",
                "sts.test",
                "other.test",
            ];
            Vec::from_iter(hosts.into_iter().filter(|it| policy.may_dial(&it.parse().unwrap())))
        };
        let mut policy = policy();
        assert_eq!(reached(&policy), ["open.test", "cleared.test", "partly.wide.test", "sts.test"]);
        policy.update(None, ["phi".parse().unwrap()].into());
        assert_eq!(reached(&policy), ["cleared.test"]);
        policy.expire();
        assert_eq!(reached(&policy), [""; 0]);
    }

    #[test]
    fn a_copy_cuts_its_connections_when_the_original_does() {
        let mut original = policy();
        let mut copy = Policy::default();
        let mut is_cut_after = |change: &dyn Fn(&mut Policy)| {
            let connections = copy.connections.clone();
            change(&mut original);
            copy.replace_with(serde_json::from_value(serde_json::json!(original)).unwrap());
            connections.is_cancelled()
        };
        assert!(!is_cut_after(&|it| it.update(None, Labels::new())));
        assert!(is_cut_after(&|it| it.update(None, ["phi".parse().unwrap()].into())));
        assert!(is_cut_after(&Policy::expire));
    }
}
