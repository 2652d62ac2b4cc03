//! Epochs of the audit log. Initialisation begins the first, and each restore from a backup begins
//! a new one, because it may have lost records.

use sealroom_audit::record::Event;
use sealroom_credentials::vc::LIST_LENGTH;
use sealroom_identity::PublicKey;
use sealroom_util::Timestamp;

use super::Tx;
use crate::access::Permit;
use crate::database::params;
use crate::error::Error;

pub(crate) struct Epoch {
    pub(crate) id: sealroom_audit::Epoch,
    pub(crate) first_record: u64,
    /// The first credential serial (an index in the status lists) that this epoch may issue.
    pub(crate) first_serial: u64,
    /// True from a restore until an administrator confirms it.
    pub(crate) awaits_confirmation: bool,
}

pub(crate) struct Epochs<'t, 'c> {
    pub(super) tx: &'t Tx<'c>,
}

impl Epochs<'_, '_> {
    pub(crate) fn current(&self) -> Result<Epoch, Error> {
        let latest =
            self.tx.rows("SELECT * FROM epochs ORDER BY first_record DESC LIMIT 1", &[], |row| {
                Ok(Epoch {
                    id: row.parsed("id")?,
                    first_record: row.get("first_record")?,
                    first_serial: row.get("first_serial")?,
                    awaits_confirmation: row.get("held")?,
                })
            });
        latest?.pop().ok_or_else(|| Error::internal("the database has no epoch"))
    }

    pub(crate) fn begin_first(&self, verifier_key: PublicKey) -> Result<(), Error> {
        self.begin(0, false, |epoch| Event::Initialised { epoch, verifier_key })
    }

    pub(super) fn begin_restored(&self, backup_at: Timestamp) -> Result<(), Error> {
        self.tx.execute("UPDATE sandboxes SET revoked = 1 WHERE revoked = 0", &[])?;
        self.tx.execute(
            "UPDATE credentials SET withdrawn = 1 WHERE expires > $1",
            params![self.tx.now.unix()],
        )?;
        self.tx
            .execute("UPDATE workspaces SET in_doubt = 1 WHERE current_version = 'null'", &[])?;
        // Lost records may have used any of the next serials. Numbering the new status list by the
        // Unix time skips them all, since no verifier fills a list each second.
        let list = self
            .tx
            .now
            .unix()
            .cast_unsigned()
            .max(self.tx.identities().next_serial()? / LIST_LENGTH + 1);
        self.begin(list * LIST_LENGTH, true, |epoch| Event::Restored { epoch, backup_at })
    }

    fn begin(
        &self,
        first_serial: u64,
        awaits_confirmation: bool,
        event: impl FnOnce(sealroom_audit::Epoch) -> Event,
    ) -> Result<(), Error> {
        let mut id = [0; 8];
        aws_lc_rs::rand::fill(&mut id).map_err(Error::internal)?;
        let id = sealroom_audit::Epoch::from_bytes(id);
        let first_record = self.tx.log().record(event(id))?;
        self.tx
            .execute(
                "INSERT INTO epochs VALUES ($1, $2, $3, $4)",
                params![first_record, id.to_string(), first_serial, awaits_confirmation],
            )
            .map(drop)
    }

    pub(crate) fn confirm_restore(&self, permit: &Permit<'_>) -> Result<(), Error> {
        if self.tx.execute("UPDATE epochs SET held = 0 WHERE held = 1", &[])? == 0 {
            return Err(Error::Invalid("no restore is waiting to be confirmed".to_owned()));
        }
        self.tx.log().record(Event::RestoreConfirmed { by: permit.actor() }).map(drop)
    }
}
