//! The secrets and egress policies that the verifier has sent to a job, which its receipt must list.
//!
//! A *tied* CA is trusted for one destination only.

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
        // The webhook's address may hold a token, so it is left out of the receipt.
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

#[cfg(test)]
mod tests {
    use sealroom_proto::v1::Secret;

    use super::*;

    fn rules(host: usize, more: &str) -> Rules {
        let text = format!("version = 1\n{more}\negress = [{{ host = 'n{host}.test' }}]");
        Rules::from_toml(text.as_bytes()).unwrap()
    }

    fn secrets(numbers: std::ops::Range<usize>) -> Admission {
        let secret = |number| Secret { name: format!("key{number}"), ..Secret::default() };
        Admission { secrets: numbers.map(secret).collect(), ..Admission::default() }
    }

    #[test]
    fn each_egress_policy_is_listed_once_and_one_too_many_is_refused() {
        let mut provisioned = Provisioned::default();
        for host in (0..MAX_POLICIES).chain([0]) {
            provisioned.add(&Admission::default(), Some(&rules(host, ""))).unwrap();
        }
        assert!(provisioned.add(&Admission::default(), Some(&rules(MAX_POLICIES, ""))).is_err());
        assert_eq!(provisioned.egress.len(), MAX_POLICIES);
    }

    #[test]
    fn the_webhook_stays_out_of_the_receipt() {
        let mut provisioned = Provisioned::default();
        let rules = rules(0, "webhook = 'https://hook.test/token'");
        provisioned.add(&Admission::default(), Some(&rules)).unwrap();
        let listed = json!(provisioned.egress).to_string();
        assert!(listed.contains("n0.test") && !listed.contains("hook.test"), "{listed}");
    }

    #[test]
    fn a_withdrawn_secret_stays_listed_and_one_too_many_is_refused() {
        let mut provisioned = Provisioned::default();
        provisioned.add(&secrets(0..1), None).unwrap();
        provisioned.add(&secrets(1..MAX_SECRETS), None).unwrap();
        assert!(provisioned.secrets.contains(&"key0".parse::<SecretName>().unwrap()));
        assert!(provisioned.add(&secrets(MAX_SECRETS..MAX_SECRETS + 1), None).is_err());
    }
}
