//! The rules for the secrets that a sandbox gets, and the requests and commands that it is allowed.
//! The log holds only hashes of paths and arguments, so rules on those cannot be replayed.

use std::collections::BTreeMap;

use sealroom_rules::{Action, Destination, Labels, Rules, SecretTerms};
use sealroom_util::{Sha256Digest, Timestamp};
use serde::{Deserialize, Serialize};

use super::domain::Workload;
use super::{Fault, broken, require};
use crate::record::{Basis, Event, Grant, SecretVersion};

/// A sandbox's data-classification labels (kinds of data that it has received, such as `phi`), and the approvals
/// that administrators have granted it.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Consents {
    pub(super) labels: Labels,
    approvals: BTreeMap<String, (Sha256Digest, Grant, Timestamp)>,
}

fn terms<'a>(workload: &'a Workload, released: &SecretVersion) -> Result<&'a SecretTerms, Fault> {
    let held =
        workload.secrets.get(&released.secret).filter(|(version, _)| *version == released.version);
    held.map(|(_, terms)| terms).ok_or_else(|| {
        broken("it releases a secret that its workload did not hold in that version")
    })
}

impl Consents {
    /// Checks `event` against the workload's rules, and updates the labels and approvals.
    pub(super) fn follow(
        &mut self,
        event: &Event,
        workload: &Workload,
        at: Timestamp,
    ) -> Result<(), Fault> {
        self.approvals.retain(|_, (_, grant, until)| *grant != Grant::Denied && at < *until);
        match event {
            Event::Labelled { labels, .. } => self.labels.extend(labels.iter().cloned()),
            Event::Answered { approval, commitment, grant, until, .. } => {
                self.approvals.insert(approval.clone(), (*commitment, *grant, *until));
            }
            Event::Admitted { released, .. } | Event::Refreshed { released, .. } => {
                for secret in released {
                    let terms = terms(workload, secret)?;
                    require(
                        terms.brokering.is_none(),
                        "it gives a brokered secret to the workload",
                    )?;
                    require(
                        terms.labels.is_subset(&self.labels),
                        "its sandbox did not take the labels of a secret",
                    )?;
                }
            }
            Event::Permitted { destination, commitment, basis, released, .. } => {
                for secret in released {
                    let terms = terms(workload, secret)?;
                    require(
                        terms.labels.is_subset(&self.labels),
                        "its sandbox did not take the labels of a secret",
                    )?;
                    require(
                        destination.as_ref().is_some_and(|it| terms.brokers_for(it)),
                        "its secret is not brokered for that destination",
                    )?;
                }
                require(
                    self.may_have(destination.as_ref(), basis, &workload.definition.rules),
                    "no rule let its sandbox do that",
                )?;
                if let Basis::Approval(id) = basis {
                    let (_, grant, _) = self
                        .approvals
                        .get(id)
                        .filter(|(approved, ..)| approved == commitment)
                        .ok_or_else(|| broken("no approval was in force for it"))?;
                    if *grant == Grant::Once {
                        self.approvals.remove(id);
                    }
                }
                require(
                    *basis != Basis::Webhook || workload.definition.rules.webhook.is_some(),
                    "its workload had no webhook",
                )?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether any path or command could have been let through on `basis`.
    fn may_have(&self, destination: Option<&Destination>, basis: &Basis, rules: &Rules) -> bool {
        let strictest = match basis {
            Basis::Rule => Action::Allow,
            Basis::Webhook => Action::Webhook,
            Basis::Approval(_) => Action::Ask,
        };
        let Some(destination) = destination else {
            return rules
                .commands
                .rule
                .iter()
                .map(|rule| rule.action)
                .chain([rules.commands.default])
                .any(|action| action <= strictest);
        };
        rules
            .egress
            .of(destination)
            .any(|rule| rule.action <= strictest && self.labels.is_subset(&rule.cleared_for))
            && !rules.egress.of(destination).any(|rule| {
                rule.action > strictest && rule.paths.is_empty() && rule.methods.is_empty()
            })
    }
}
