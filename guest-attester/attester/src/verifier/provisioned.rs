//! The secrets and egress policies that the verifier has sent to a job, which its receipt must list.

use std::collections::BTreeSet;

use anyhow::ensure;
use sealroom_identity::SecretName;
use sealroom_proto::v1::Admission;
use sealroom_rules::Rules;
use serde_json::{Value, json};

const MAX_POLICIES: usize = 8;
const MAX_SECRETS: usize = 1000;

#[derive(Clone, Default)]
pub(crate) struct Provisioned {
    pub(crate) secrets: BTreeSet<SecretName>,
    pub(crate) egress: Vec<Value>,
}

impl Provisioned {
    /// Fails if the receipt could not list the update, which must then not take effect.
    pub(super) fn add(&mut self, update: &Admission, rules: Option<&Rules>) -> anyhow::Result<()> {
        // The webhook's address may hold a token, and stays out.
        let egress = rules.map(|rules| {
            let mut egress = json!({ "rules": rules.egress, "upstream_ca": rules.upstream_ca });
            if !rules.tied_ca.is_empty() {
                egress["tied_ca"] = json!(rules.tied_ca);
            }
            egress
        });
        if let Some(egress) = egress.filter(|egress| !self.egress.contains(egress)) {
            ensure!(
                self.egress.len() < MAX_POLICIES,
                "a job takes at most {MAX_POLICIES} egress policies"
            );
            self.egress.push(egress);
        }
        for secret in &update.secrets {
            ensure!(self.secrets.len() < MAX_SECRETS, "a job takes at most {MAX_SECRETS} secrets");
            self.secrets.insert(secret.name.parse()?);
        }
        Ok(())
    }
}
