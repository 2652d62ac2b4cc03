//! The restrictions that a workload would lose if new rules replaced its current ones.
//!
//! A *tied* CA is trusted for one destination only.

use crate::{Action, EgressRule, Rules};

impl Rules {
    /// Describes each restriction in these rules that `next` lacks.
    pub fn restrictions_missing_from(&self, next: &Self) -> Vec<String> {
        let before = self.egress.rules();
        let after = next.egress.rules();
        let is_widened = |rule: &EgressRule| {
            let is_grant = |it: &&EgressRule| it.action != Action::Deny && !before.contains(it);
            (rule.limits_methods() || !rule.paths.is_empty())
                && after.iter().filter(is_grant).any(|it| {
                    it.host == rule.host
                        || rule.host.exact().is_some_and(|host| it.host.matches(host))
                })
        };
        let egress = (before.iter())
            .filter(|rule| {
                if rule.action == Action::Allow { is_widened(rule) } else { !after.contains(rule) }
            })
            .map(|rule| format!("a rule that restricts {rule}"));
        let commands = (self.commands.rule.iter())
            .filter(|rule| rule.is_restricting() && !next.commands.rule.contains(rule))
            .map(|rule| format!("the rule for the command {:?}", rule.starts_with));
        let manifests = (self.manifest.iter())
            .filter(|(name, manifest)| next.manifest.get(*name) != Some(manifest))
            .map(|(name, _)| format!("the manifest {name:?}"));
        let is_untied = (self.tied_ca.iter().map(|it| &it.certificate))
            .any(|it| next.upstream_ca.contains(it) && !self.upstream_ca.contains(it));
        let others = [
            (is_untied, "the tie of a CA to its hosts"),
            (self.commands.default > next.commands.default, "its default for commands"),
            (self.commands.redact && !next.commands.redact, "the redaction of output"),
            (
                !self.cookies.sites.is_subset(&next.cookies.sites)
                    || !next.cookies.readable.is_subset(&self.cookies.readable),
                "the brokering of cookies",
            ),
            (self.webhook.is_some() && self.webhook != next.webhook, "its webhook"),
        ];
        let others =
            others.into_iter().filter(|(is_lost, _)| *is_lost).map(|(_, what)| what.to_owned());
        egress.chain(commands).chain(manifests).chain(others).collect()
    }
}
