//! What guests ask for: a connection, enrolment, and leave to admit a client.

use std::time::Duration;

use sealroom_formats::Timestamp;
use sealroom_handshake::BoundEvidence;
use sealroom_identity::{Chain, Role, SandboxId, SecretName, Terms};
use sealroom_kds::Reach;
use sealroom_proto::SecretValue;

use super::Verifier;
use crate::access::{Action, Caller, GuestConnection, Unfit};
use crate::error::Error;

/// The longest. A short identity lifetime makes it shorter.
pub(crate) const RENEWAL_INTERVAL: Duration = Duration::from_secs(300);
/// A guest may miss two renewals before its peers stop accepting it.
const ATTESTER_LIFETIME: Duration = RENEWAL_INTERVAL.saturating_mul(3);

pub(crate) struct Enrolled {
    pub(crate) certificates: Chain,
    pub(crate) endorsements: Vec<Vec<u8>>,
    pub(crate) renew_after: Duration,
}

pub(crate) struct Admitted {
    pub(crate) revision: u64,
    pub(crate) secrets: Vec<(SecretName, SecretValue)>,
}

impl Verifier {
    /// The handshake's check. It runs for strangers, so the database is not held while it appraises.
    pub(crate) fn accept_guest(
        &self,
        evidence: BoundEvidence,
        now: Timestamp,
    ) -> Result<GuestConnection, Error> {
        let mut connection = GuestConnection { evidence, since: now };
        let workload = self.store.read(now, |tx| connection.workload(tx))?;
        // A guest of no workload is refused whatever its chip, so it is not worth a request.
        let reach = if workload.is_some() { Reach::Everything } else { Reach::CacheOnly };
        let outage = self.complete(&mut connection, reach, now)?;
        match connection.appraise(workload, &self.appraiser, &self.anchor, now)? {
            Ok(_) => Ok(connection),
            Err(unfit) => {
                outage.excuse(&unfit)?;
                self.remember(&connection, &unfit, now)?;
                Err(unfit.into())
            }
        }
    }

    /// Anyone can make up evidence, so only what a security processor signed may reach the disk.
    fn remember(
        &self,
        connection: &GuestConnection,
        unfit: &Unfit,
        now: Timestamp,
    ) -> Result<(), Error> {
        if unfit.refusal.verdict().genuine() != Some(true) {
            return Ok(());
        }
        let id =
            SandboxId::of_report_id(connection.evidence.unchecked_report().report_id().as_bytes());
        let workload = unfit.workload.as_ref().map(|workload| &workload.name);
        self.store
            .write(now, |tx| tx.remember_refusal(id, workload, &unfit.failed_checks()))
            .map(drop)
    }

    pub(crate) fn enrol(
        &self,
        connection: &GuestConnection,
        now: Timestamp,
    ) -> Result<Enrolled, Error> {
        let connection = self.with_latest_crl(connection, now)?;
        let guest = self.store.write(now, |tx| {
            let guest = connection.authorise(tx, &self.appraiser, &self.anchor)?;
            tx.enrol(&guest).map(|()| guest)
        })?;
        let attested = guest.attested();
        let name = attested.sandbox_id().to_string();
        let terms = Terms { role: Role::Attester, name: &name, now, lifetime: ATTESTER_LIFETIME };
        Ok(Enrolled {
            certificates: self
                .attester_ca
                .certify(attested.key(), terms)
                .map_err(Error::internal)?,
            endorsements: attested.endorsements().to_der(),
            renew_after: RENEWAL_INTERVAL.min(guest.workload().definition.identity.lifetime() / 3),
        })
    }

    /// Succeeds if the guest may go on, so that it may believe the date of the answer.
    pub(crate) fn confirm(
        &self,
        connection: &GuestConnection,
        now: Timestamp,
    ) -> Result<(), Error> {
        let connection = self.with_latest_crl(connection, now)?;
        self.store.read(now, |tx| connection.authorise(tx, &self.appraiser, &self.anchor)).map(drop)
    }

    /// Fails with [`Error::Denied`] if the client is at fault, and [`Error::GuestRefused`] if the guest is.
    pub(crate) fn admit(
        &self,
        connection: &GuestConnection,
        client_chain: &Chain,
        held: u64,
        now: Timestamp,
    ) -> Result<Admitted, Error> {
        let connection = self.with_latest_crl(connection, now)?;
        let release = self.store.write(now, |tx| {
            let guest = connection.authorise(tx, &self.appraiser, &self.anchor)?;
            let sandbox =
                guest.sandbox().ok_or_else(|| Error::GuestRefused("not enrolled".to_owned()))?;
            let client =
                self.anchor.check(client_chain, Role::Client).and_then(|chain| chain.at(now));
            let client = Caller::new(client.map_err(|error| Error::Denied(error.to_string()))?)?;
            let permit = client.authorise(Action::Enter(sandbox), now)?;
            tx.release(&guest, &permit, held)
        })?;
        Ok(Admitted { revision: release.revision(), secrets: self.vault.open(&release)? })
    }
}
