//! Guests' calls: connecting, enrolling, admitting a client and refreshing secrets.
//!
//! A guest *enrols* by attesting for the first time, and a client then *claims* it as its sandbox.
//! `held` is the revision of the workload's secrets and rules that the guest already has.

use std::time::Duration;

use sealroom_handshake::BoundEvidence;
use sealroom_identity::{Chain, Role, SandboxId, SecretName, Terms};
use sealroom_kds::FetchPolicy;
use sealroom_proto::{GUEST_REVISION, SecretValue};
use sealroom_util::Timestamp;

use super::Verifier;
use crate::access::{Action, Caller, GuestConnection, Purpose};
use crate::error::Error;
use crate::store::{Durable, GuestUpdate, RENEWAL_INTERVAL, SecretRelease, Tx};

/// A guest may miss two renewals before its peers stop accepting it.
const ATTESTER_LIFETIME: Duration = RENEWAL_INTERVAL.saturating_mul(3);

pub(crate) struct Enrolled {
    pub(crate) certificates: Chain,
    pub(crate) endorsements: Vec<Vec<u8>>,
    pub(crate) renew_after: Duration,
    /// 0 until the sandbox is claimed.
    pub(crate) secrets_revision: u64,
}

/// The state whose changes a guest must be told of promptly.
#[derive(Clone, Copy)]
pub(crate) struct SandboxStatus {
    pub(crate) is_killed: bool,
    pub(crate) revision: u64,
    pub(crate) ends_at: Option<Timestamp>,
}

pub(crate) struct Admitted {
    pub(crate) update: GuestUpdate,
    pub(crate) secrets: Vec<(SecretName, SecretValue)>,
}

impl Verifier {
    /// Appraises the evidence of a handshake. Unauthenticated connections reach this, so no
    /// transaction is open during the appraisal.
    pub(crate) fn accept_guest(
        &self,
        evidence: BoundEvidence,
        is_returning: bool,
        now: Timestamp,
    ) -> Result<GuestConnection, Error> {
        let mut connection = GuestConnection { evidence, since: now, is_returning };
        let workload = self.store.read(now, |tx| connection.workload(tx))?;
        // A guest that matches no workload is refused whatever its chip, so the key service is not
        // asked.
        let fetch_policy =
            if workload.is_some() { FetchPolicy::Everything } else { FetchPolicy::CacheOnly };
        let outage = self.complete_endorsements(&mut connection, fetch_policy, now)?;
        match connection.appraise(workload, &self.appraiser, &self.anchor, now)? {
            Ok(_) => Ok(connection),
            Err(failure) => {
                outage.fail_if_sole_cause(&failure)?;
                self.record_refused_handshake(&connection, &failure, now);
                Err(failure.into())
            }
        }
    }

    /// Refuses a guest whose software is older than [`GUEST_REVISION`] and so lacks a fix, even if
    /// a policy pins its image. A guest that `has_begun` its work may finish.
    pub(crate) fn require_revision(
        &self,
        connection: &GuestConnection,
        operation: &str,
        revision: u32,
        has_begun: bool,
        now: Timestamp,
    ) -> Result<(), Error> {
        if revision >= GUEST_REVISION {
            return Ok(());
        }
        self.for_guest(connection, operation, None, now, |connection| {
            let known = self.store.read(now, |tx| tx.sandboxes().find(connection.unverified_id()))?;
            known.filter(|it| has_begun && it.claimant.is_some()).map(drop).ok_or_else(|| {
                Error::GuestRefused(
                    "its image was built by an earlier version of Sealroom; rebuild the image with `sealroom image build`".to_owned(),
                )
            })
        })
    }

    pub(crate) fn enrol(
        &self,
        connection: &GuestConnection,
        now: Timestamp,
    ) -> Result<Enrolled, Error> {
        let enrolled = self.for_guest(connection, "Enrol", None, now, |connection| {
            self.store.write(now, |tx| {
                let guest = connection.authorise(tx, &self.appraiser, &self.anchor)?;
                tx.sandboxes().enrol(&guest)?;
                let is_claimed = guest.sandbox().is_some_and(|sandbox| sandbox.claimant.is_some());
                let revision =
                    if is_claimed { tx.secrets().revision(&guest.workload().name)? } else { 0 };
                Ok((guest, revision))
            })
        })?;
        let (guest, secrets_revision) = enrolled.into_inner();
        let attested = guest.attested();
        let name = attested.sandbox_id().to_string();
        let terms = Terms { role: Role::Attester, name: &name, now, lifetime: ATTESTER_LIFETIME };
        Ok(Enrolled {
            certificates: self
                .attester_ca
                .certify(attested.key(), terms)
                .map_err(Error::internal)?,
            endorsements: attested.endorsements().to_der(),
            renew_after: guest.renew_after(now),
            secrets_revision,
        })
    }

    /// Succeeds if the guest is still authorised, so that it may trust the date in the reply.
    pub(crate) fn confirm(
        &self,
        connection: &GuestConnection,
        now: Timestamp,
    ) -> Result<(), Error> {
        self.for_guest(connection, "GetDate", None, now, |connection| {
            self.store
                .read(now, |tx| connection.authorise(tx, &self.appraiser, &self.anchor))
                .map(drop)
        })
    }

    /// Fails with [`Error::Denied`] if the client is at fault, and [`Error::GuestRefused`] if the guest is.
    pub(crate) fn admit(
        &self,
        connection: &GuestConnection,
        client_chain: &Chain,
        held: u64,
        now: Timestamp,
    ) -> Result<Admitted, Error> {
        let client = self.anchor.check_client(client_chain).and_then(|chain| chain.at(now));
        let client = client.map_err(|error| Error::Denied(error.to_string())).and_then(Caller::new);
        let by = client.as_ref().ok().map(Caller::actor);
        self.open(&self.for_guest(connection, "Admit", by, now, |connection| {
            self.store.write(now, |tx| {
                let guest = connection.authorise(tx, &self.appraiser, &self.anchor)?;
                let sandbox = guest
                    .sandbox()
                    .ok_or_else(|| Error::GuestRefused("not enrolled".to_owned()))?;
                tx.releases().admit(&guest, &client?.authorise(tx, Action::Enter(sandbox))?, held)
            })
        })?)
    }

    pub(crate) fn refresh_secrets(
        &self,
        connection: &GuestConnection,
        held: u64,
        now: Timestamp,
    ) -> Result<Admitted, Error> {
        self.open(&self.for_guest(connection, "RefreshSecrets", None, now, |connection| {
            self.store.write(now, |tx| {
                tx.releases().refresh(
                    &connection.authorise_claimed(tx, &self.appraiser, &self.anchor)?,
                    held,
                )
            })
        })?)
    }

    /// Notes that the guest enforces revision `held`, and returns its status. A kill already has an
    /// audit record, so reporting it to the guest adds none.
    pub(crate) fn watch(
        &self,
        connection: &GuestConnection,
        held: u64,
        now: Timestamp,
    ) -> Result<SandboxStatus, Error> {
        let id = connection.unverified_id();
        let status = self.sandbox_status(id, now)?;
        if status.is_killed {
            return Ok(status);
        }
        self.for_guest(connection, "Watch", None, now, |connection| {
            let confirmed = self.store.read(now, |tx| {
                connection.authorise(tx, &self.appraiser, &self.anchor)?;
                tx.confirmations().confirmed_revision(id)
            })?;
            if confirmed < held {
                self.store.write(now, |tx| tx.confirmations().confirm_revision(id, held))?;
            }
            Ok(status)
        })
    }

    pub(crate) fn sandbox_status(
        &self,
        id: SandboxId,
        now: Timestamp,
    ) -> Result<SandboxStatus, Error> {
        self.store.read(now, |tx| {
            // A restore may have lost the sandbox's row.
            let Some(sandbox) = tx.sandboxes().find(id)? else {
                return Ok(SandboxStatus { is_killed: true, revision: 0, ends_at: None });
            };
            let revision = tx.secrets().revision(&sandbox.workload.name)?;
            Ok(SandboxStatus { is_killed: sandbox.revoked, revision, ends_at: sandbox.ends_at })
        })
    }

    /// Records that the guest has stopped. The handshake identified the guest, which is enough to
    /// accept this report.
    pub(crate) fn finish(&self, connection: &GuestConnection, now: Timestamp) -> Result<(), Error> {
        self.for_guest(connection, "Finish", None, now, |connection| {
            let write = |tx: &Tx<'_>| {
                let Some(sandbox) = tx.sandboxes().find(connection.unverified_id())? else {
                    return Ok(());
                };
                tx.confirmations().confirm_stop(sandbox.id)?;
                if sandbox.revoked || sandbox.has_expired(now) {
                    return Ok(());
                }
                match connection.authorise_for(Purpose::Ending, tx, &self.appraiser, &self.anchor) {
                    Err(Error::GuestRefused(_)) => Ok(()),
                    guest => tx.sandboxes().finish(&guest?.authorise_claim(tx)?),
                }
            };
            self.store.write(now, write).map(drop)
        })
    }

    fn open(&self, release: &Durable<SecretRelease>) -> Result<Admitted, Error> {
        Ok(Admitted { update: release.update.clone(), secrets: self.vault.open(release)? })
    }
}
