//! What a sandbox may do at this moment.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use sealroom_identity::SecretName;
use sealroom_rules::{Brokering, Labels, Rules};

use crate::Fence;

/// The default, which holds until the claim, reaches nothing.
#[derive(Clone, Default)]
pub struct Policy {
    /// The workload's.
    pub rules: Arc<Rules>,
    /// Of all that the sandbox has been given.
    pub labels: Labels,
    /// One for each brokered secret.
    pub surrogates: BTreeMap<SecretName, Surrogate>,
    /// Around every connection that these rules and labels allowed.
    pub fence: Fence,
    /// Its credentials have expired, so these rules may be out of date.
    pub has_lapsed: bool,
}

/// What the workload holds in place of a secret.
#[derive(Clone)]
pub struct Surrogate {
    /// Random, and worthless outside this sandbox.
    pub text: String,
    /// Where the real value goes in.
    pub brokering: Brokering,
    /// Rises whenever that value may have changed.
    pub revision: u64,
}

impl Policy {
    /// Takes new rules and more labels. If that changes anything, all open connections are cut.
    pub fn update(&mut self, rules: Option<Rules>, labels: Labels) {
        let rules = rules.filter(|rules| *rules != *self.rules);
        if rules.is_some() || !labels.is_subset(&self.labels) {
            std::mem::take(&mut self.fence).close();
            self.labels.extend(labels);
            self.rules = rules.map_or_else(|| Arc::clone(&self.rules), Arc::new);
        }
    }

    /// Cuts all connections, and allows no new one while `has_lapsed` stays set.
    pub fn lapse(&mut self) {
        self.has_lapsed = true;
        std::mem::take(&mut self.fence).close();
    }

    /// Returns the secret's surrogate, which a new version does not change.
    pub fn broker(&mut self, name: SecretName, brokering: Brokering) -> io::Result<&str> {
        let mut random = [0; 24];
        aws_lc_rs::rand::fill(&mut random).map_err(io::Error::other)?;
        let (text, revision) = match self.surrogates.remove(&name) {
            Some(old) => (old.text, old.revision + 1),
            None => (format!("sealroom-surrogate-{}", hex::encode(random)), 0),
        };
        Ok(&self.surrogates.entry(name).or_insert(Surrogate { text, brokering, revision }).text)
    }
}
