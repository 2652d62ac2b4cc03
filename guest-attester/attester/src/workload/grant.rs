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
