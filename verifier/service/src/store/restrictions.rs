//! What a workload would lose if another definition replaced it.
//!
//! A *series* is the signed versions of one image, which a workload accepts by trusting their signers.

use super::Definition;

impl Definition {
    /// Describes each restriction of this definition that `next` lacks.
    pub(crate) fn restrictions_missing_from(&self, next: &Self) -> Vec<String> {
        let seconds = self.identity.lifetime_seconds;
        let own = [
            (self.policy.is_some() && self.policy != next.policy, "its policy".to_owned()),
            (self.series.is_some() && next.series.is_none(), "its signers".to_owned()),
            (seconds < next.identity.lifetime_seconds, format!("identities of {seconds} s")),
        ];
        let own = own.into_iter().filter_map(|(is_lost, what)| is_lost.then_some(what));
        own.chain(self.rules.restrictions_missing_from(&next.rules)).collect()
    }
}
