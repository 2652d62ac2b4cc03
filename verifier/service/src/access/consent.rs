//! Whether a guest's request or command may go ahead. The guest has checked it too, but its copy of
//! the rules may be out of date.
//!
//! A *subject* is the network request, connection or command that is being decided.

use sealroom_audit::record::{Basis, Grant};
use sealroom_identity::SecretName;
use sealroom_rules::{Action, Protocol, SecretTerms, Subject, TokenExchange};

use super::Claimed;
use crate::error::Error;
use crate::store::{Approval, Commitment, Tx};
use crate::vault::Vault;

/// A request or a command that the rules, the webhook or an administrator has allowed.
pub(crate) struct Consented<'a> {
    guest: &'a Claimed,
    subject: &'a Subject,
    basis: Basis,
    exchange: Option<&'a TokenExchange>,
}

pub(crate) enum Outcome<T> {
    Consent(T),
    /// Waiting for an administrator. Holds the approval's ID.
    Pending(String),
    Declined,
}

fn denied(error: sealroom_rules::Error) -> Error {
    Error::Denied(error.to_string())
}

impl Claimed {
    /// The action that the rules give for `subject`. Fails if they deny it.
    pub(crate) fn ruling(
        &self,
        subject: &Subject,
    ) -> Result<(Action, Option<&TokenExchange>), Error> {
        let rules = &self.workload().definition.rules;
        let ruling = match subject {
            Subject::Command { arguments, environment, manifest, .. } => {
                return Ok((
                    rules
                        .decide_command(arguments, environment, manifest.as_deref())
                        .map_err(denied)?
                        .action,
                    None,
                ));
            }
            Subject::Tunnel { destination } => {
                rules.egress.decide(Protocol::Tcp, destination, None, &self.labels())
            }
            Subject::Request { protocol, destination, method, path, .. } => rules.egress.decide(
                *protocol,
                destination,
                Some((method, &path.parse().map_err(denied)?)),
                &self.labels(),
            ),
        };
        // This error is logged, and the rules' own message would name a host that the workload
        // chose.
        let ruling = ruling.map_err(|_| {
            Error::Denied("no rule currently allows it for this sandbox and its labels".to_owned())
        })?;
        if ruling.action != Action::Allow
            && matches!(subject, Subject::Request { details: None, .. })
        {
            return Err(Error::Denied(
                "the workload's rules have changed; try again after this sandbox's next renewal"
                    .to_owned(),
            ));
        }
        Ok((ruling.action, ruling.token_exchange))
    }

    /// If the webhook allowed `subject`, `webhook_version` is the workload's version at that time.
    pub(crate) fn authorise_subject<'a>(
        &'a self,
        tx: &Tx<'_>,
        vault: &Vault,
        subject: &'a Subject,
        webhook_version: Option<u32>,
    ) -> Result<Outcome<(Consented<'a>, Commitment)>, Error> {
        let (action, exchange) = self.ruling(subject)?;
        let (basis, commitment) = match action {
            Action::Allow => (Basis::Rule, Commitment::to(subject, vault)?),
            Action::Webhook if webhook_version == Some(self.workload().version) => {
                (Basis::Webhook, Commitment::to(subject, vault)?)
            }
            Action::Ask => match tx.approvals().ask(vault, self, subject)? {
                Approval {
                    id, commitment, answer: Some(Grant::Once | Grant::Standing), ..
                } => (Basis::Approval(id), commitment),
                Approval { id, answer: None, .. } => return Ok(Outcome::Pending(id)),
                Approval { .. } => return Ok(Outcome::Declined),
            },
            _ => {
                return Err(Error::Denied(
                    "the workload changed while its webhook was asked".to_owned(),
                ));
            }
        };
        Ok(Outcome::Consent((Consented { guest: self, subject, basis, exchange }, commitment)))
    }
}

impl Consented<'_> {
    pub(crate) fn guest(&self) -> &Claimed {
        self.guest
    }

    pub(crate) fn subject(&self) -> &Subject {
        self.subject
    }

    pub(crate) fn basis(&self) -> &Basis {
        &self.basis
    }

    /// The audience of the one JWT SVID that this request may get.
    pub(crate) fn svid_audience(&self) -> Result<&str, Error> {
        self.exchange
            .map(|it| it.svid_audience.as_str())
            .ok_or_else(|| Error::Denied("its rule has no token exchange".to_owned()))
    }

    pub(crate) fn authorise_secret(
        &self,
        name: &SecretName,
        terms: &SecretTerms,
    ) -> Result<(), Error> {
        if !terms.labels.is_subset(&self.guest.labels()) {
            return Err(Error::Denied(format!(
                "the secret {name} has new labels; try again after this sandbox's next renewal"
            )));
        }
        match self.subject {
            Subject::Request { protocol: Protocol::Https, destination, .. }
                if terms.brokers_for(destination) =>
            {
                Ok(())
            }
            _ => Err(Error::Denied(format!(
                "the secret {name} is not brokered for this destination"
            ))),
        }
    }
}
