//! What rules would lose if others replaced them.

use crate::{Action, Rules};

impl Rules {
    /// Each restriction of these that `next` lacks, in words.
    pub fn restrictions_missing_from(&self, next: &Self) -> Vec<String> {
        let egress = (self.egress.rules().iter())
            .filter(|rule| rule.action != Action::Allow && !next.egress.rules().contains(rule))
            .map(|rule| format!("a rule that restricts {rule}"));
        let commands = (self.commands.rule.iter())
            .filter(|rule| rule.action != Action::Allow || rule.redact || rule.manifest.is_some())
            .filter(|rule| !next.commands.rule.contains(rule))
            .map(|rule| format!("the rule for the command {:?}", rule.starts_with));
        let manifests = (self.manifest.iter())
            .filter(|(name, manifest)| next.manifest.get(*name) != Some(manifest))
            .map(|(name, _)| format!("the manifest {name:?}"));
        let others = [
            (self.commands.default > next.commands.default, "its default for commands"),
            (self.commands.redact && !next.commands.redact, "the redaction of output"),
            (self.webhook.is_some() && self.webhook != next.webhook, "its webhook"),
        ];
        let others =
            others.into_iter().filter(|(is_lost, _)| *is_lost).map(|(_, what)| what.to_owned());
        egress.chain(commands).chain(manifests).chain(others).collect()
    }
}
