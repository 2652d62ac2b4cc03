//! Deciding whether a guest's request or command may go ahead, and administrators' approvals.
//!
//! A *subject* is the network request, connection or command that is being decided.

use std::time::Duration;

use sealroom_audit::record::Grant;
use sealroom_identity::SecretName;
use sealroom_proto::SecretValue;
use sealroom_rules::{Action, Labels, Subject};
use sealroom_util::Timestamp;

use super::{Verifier, webhook};
use crate::access::{Caller, Claimed, GuestConnection, Outcome};
use crate::error::Error;
use crate::store::{Approval, Tx};

pub(crate) struct DecisionRequest {
    pub(crate) subject: Subject,
    pub(crate) secrets: Vec<SecretName>,
    pub(crate) wants_svid: bool,
}

pub(crate) struct Consent {
    pub(crate) secrets: Vec<(SecretName, SecretValue)>,
    pub(crate) svid: Option<SecretValue>,
}

impl Verifier {
    /// Fails with [`Error::Denied`] if only this request is at fault. No transaction is open during
    /// the webhook call.
    pub(crate) fn decide(
        &self,
        connection: &GuestConnection,
        DecisionRequest { subject, secrets, wants_svid }: &DecisionRequest,
        now: Timestamp,
    ) -> Result<Outcome<Consent>, Error> {
        self.for_guest(connection, "Decide", None, now, |connection| {
            let guest = self.store.read(now, |tx| self.claimed(tx, connection))?;
            let needs_webhook = guest.ruling(subject)?.0 == Action::Webhook;
            let webhook_version = needs_webhook
                .then(|| {
                    webhook::decide(&guest, subject, &self.anchor)
                        .map(|()| guest.workload().version)
                })
                .transpose()?;

            let mut without_consent = Outcome::Declined;
            let mut svid = None;
            let release = self.store.write(now, |tx| {
                let guest = self.claimed(tx, connection)?;
                match guest.authorise_subject(tx, &self.vault, subject, webhook_version)? {
                    Outcome::Consent((consented, commitment)) => {
                        if *wants_svid {
                            svid = Some(self.sign_token(
                                tx,
                                &guest,
                                &[consented.svid_audience()?.to_owned()],
                            )?);
                        }
                        return tx.releases().permit(&consented, secrets, &commitment).map(Some);
                    }
                    Outcome::Pending(id) => without_consent = Outcome::Pending(id),
                    Outcome::Declined => {}
                }
                Ok(None)
            })?;
            let Some(release) = release.transpose() else { return Ok(without_consent) };
            Ok(Outcome::Consent(Consent { secrets: self.vault.open(&release)?, svid }))
        })
    }

    /// Returns standard output and standard error after the webhook has redacted them.
    pub(crate) fn redact(
        &self,
        connection: &GuestConnection,
        subject: &Subject,
        output: [&[u8]; 2],
        now: Timestamp,
    ) -> Result<[String; 2], Error> {
        self.for_guest(connection, "Redact", None, now, |connection| {
            webhook::redact(
                &self.store.read(now, |tx| self.claimed(tx, connection))?,
                subject,
                output,
                &self.anchor,
            )
        })
    }

    /// Adds data-classification labels, such as `phi`, to the sandbox. They limit where it may connect.
    pub(crate) fn take_labels(
        &self,
        connection: &GuestConnection,
        labels: Labels,
        now: Timestamp,
    ) -> Result<(), Error> {
        self.for_guest(connection, "TakeLabels", None, now, |connection| {
            self.store
                .write(now, |tx| tx.data_labels().add(&*self.claimed(tx, connection)?, labels))
                .map(drop)
        })
    }

    /// Authorises the guest, and requires that a client has taken it as its sandbox.
    pub(super) fn claimed(
        &self,
        tx: &Tx<'_>,
        connection: &GuestConnection,
    ) -> Result<Claimed, Error> {
        connection.authorise_claimed(tx, &self.appraiser, &self.anchor)
    }

    pub(crate) fn approvals(
        &self,
        caller: &Caller,
        after: &str,
        now: Timestamp,
    ) -> Result<Vec<Approval>, Error> {
        self.inspect(caller, now, |tx| tx.approvals().list(&self.vault, after))
    }

    pub(crate) fn answer_approval(
        &self,
        caller: &Caller,
        id: &str,
        grant: Grant,
        lasts: Option<Duration>,
        now: Timestamp,
    ) -> Result<Approval, Error> {
        self.administer(caller, now, |tx, permit| {
            tx.approvals().answer(&self.vault, permit, id, grant, lasts)
        })
    }
}
