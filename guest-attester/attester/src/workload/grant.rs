//! A command or a forwarded port that the rules allowed, and whether new rules still do.

use std::collections::BTreeMap;
use std::sync::Arc;

use sealroom_ipc::Policy;
use sealroom_rules::CommandRuling;
use tokio::sync::watch;
use tonic::Status;

#[derive(Clone)]
pub(super) struct Grant {
    pub(super) policy: watch::Receiver<Arc<Policy>>,
    pub(super) arguments: Vec<String>,
    pub(super) environment: BTreeMap<String, String>,
    /// What the rules decided at the start: the action, any redaction, and any command manifest (a named list of
    /// what the command may use).
    pub(super) ruling: Arc<CommandRuling>,
}

impl Grant {
    /// Fails if the current rules are stricter than those that it was granted under.
    pub(super) fn check(&self) -> Result<(), Status> {
        let granted = &self.ruling;
        let rules = Arc::clone(&self.policy.borrow().rules);
        match rules.decide_command(&self.arguments, &self.environment, granted.manifest.as_deref())
        {
            Ok(now)
                if now.action <= granted.action
                    && now.redact <= granted.redact
                    && now.manifest == granted.manifest =>
            {
                Ok(())
            }
            _ => Err(Status::permission_denied(
                "the workload's new rules restrict this, so its input and output are closed",
            )),
        }
    }

    /// Ends once [`Self::check`] fails.
    pub(super) async fn revoked(&self) -> Status {
        let mut policy = self.policy.clone();
        loop {
            policy.mark_unchanged();
            if let Err(status) = self.check() {
                return status;
            }
            if policy.changed().await.is_err() {
                return Status::unavailable("the sandbox is ending");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use sealroom_rules::Rules;

    use super::*;

    const ALLOW: &str = "";
    const ASK: &str = "[commands]\ndefault = 'ask'";
    const DENY: &str = "[commands]\ndefault = 'deny'";
    const REDACT: &str = "webhook = 'https://hook.test/'\n[commands]\nredact = true";
    const DENY_ANOTHER: &str = "[[commands.rule]]\nstarts_with = ['rm']\naction = 'deny'";
    const MANIFEST: &str =
        "[manifest.small]\n[[commands.rule]]\nstarts_with = ['cat']\nmanifest = 'small'";

    fn policy(rules: &str) -> Arc<Policy> {
        let rules = Rules::from_toml(format!("version = 1\n{rules}").as_bytes()).unwrap();
        Arc::new(Policy { rules: Arc::new(rules), ..Policy::default() })
    }

    /// The grant for `cat` under `rules`, and a way to change the rules.
    fn granted(rules: &str) -> (Grant, watch::Sender<Arc<Policy>>) {
        let (sender, policy) = watch::channel(policy(rules));
        let arguments = vec!["cat".to_owned()];
        let environment = BTreeMap::new();
        let ruling = policy.borrow().rules.decide_command(&arguments, &environment, None).unwrap();
        (Grant { policy, arguments, environment, ruling: ruling.into() }, sender)
    }

    #[test]
    fn a_grant_holds_unless_new_rules_are_stricter_for_its_command() {
        for (before, after, holds) in [
            (ALLOW, DENY_ANOTHER, true),
            (ASK, ASK, true),
            (ASK, ALLOW, true),
            (REDACT, ALLOW, true),
            (MANIFEST, MANIFEST, true),
            (ALLOW, ASK, false),
            (ALLOW, DENY, false),
            (ALLOW, REDACT, false),
            (ALLOW, MANIFEST, false),
        ] {
            let (grant, rules) = granted(before);
            rules.send_replace(policy(after));
            assert_eq!(grant.check().is_ok(), holds, "from {before:?} to {after:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_waiting_call_wakes_only_when_its_grant_is_revoked() {
        let (grant, rules) = granted(ALLOW);
        let mut revoked = std::pin::pin!(grant.revoked());
        for (next, expected) in [(DENY_ANOTHER, None), (DENY, Some(tonic::Code::PermissionDenied))]
        {
            rules.send_replace(policy(next));
            let status = tokio::time::timeout(Duration::from_secs(1), &mut revoked).await;
            assert_eq!(status.ok().map(|status| status.code()), expected);
        }
    }
}
