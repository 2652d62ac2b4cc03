//! Epochs of the audit log. Initialisation begins the first, and each restore begins a new one.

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
    pub(crate) first_serial: u64,
    /// True from a restore until an administrator confirms it.
    pub(crate) awaits_confirmation: bool,
}

impl Tx<'_> {
    pub(crate) fn epoch(&self) -> Result<Epoch, Error> {
        let latest =
            self.rows("SELECT * FROM epochs ORDER BY first_record DESC LIMIT 1", &[], |row| {
                Ok(Epoch {
                    id: row.parsed("id")?,
                    first_record: row.get("first_record")?,
                    first_serial: row.get("first_serial")?,
                    awaits_confirmation: row.get("held")?,
                })
            });
        latest?.pop().ok_or_else(|| Error::internal("the database has no epoch"))
    }

    pub(crate) fn found(&self, verifier_key: PublicKey) -> Result<(), Error> {
        self.begin_epoch(0, false, |epoch| Event::Founded { epoch, verifier_key })
    }

    pub(super) fn begin_restored_epoch(&self, backup_at: Timestamp) -> Result<(), Error> {
        self.execute("UPDATE sandboxes SET revoked = 1 WHERE revoked = 0", &[])?;
        self.execute(
            "UPDATE credentials SET withdrawn = 1 WHERE expires > $1",
            params![self.now.unix()],
        )?;
        self.execute("UPDATE workspaces SET in_doubt = 1 WHERE current_version = 'null'", &[])?;
        // Lost records may have used any of the next serials. Numbering the new status list by the
        // Unix time skips them all, since no verifier fills a list each second.
        let list = self.now.unix().cast_unsigned().max(self.next_serial()? / LIST_LENGTH + 1);
        self.begin_epoch(list * LIST_LENGTH, true, |epoch| Event::Restored { epoch, backup_at })
    }

    fn begin_epoch(
        &self,
        first_serial: u64,
        awaits_confirmation: bool,
        event: impl FnOnce(sealroom_audit::Epoch) -> Event,
    ) -> Result<(), Error> {
        let mut id = [0; 8];
        aws_lc_rs::rand::fill(&mut id).map_err(Error::internal)?;
        let id = sealroom_audit::Epoch::from_bytes(id);
        let first_record = self.record(event(id))?;
        self.execute(
            "INSERT INTO epochs VALUES ($1, $2, $3, $4)",
            params![first_record, id.to_string(), first_serial, awaits_confirmation],
        )
        .map(drop)
    }

    pub(crate) fn confirm_restore(&self, permit: &Permit<'_>) -> Result<(), Error> {
        if self.execute("UPDATE epochs SET held = 0 WHERE held = 1", &[])? == 0 {
            return Err(Error::Invalid("no restore is waiting to be confirmed".to_owned()));
        }
        self.record(Event::RestoreConfirmed { by: permit.actor() }).map(drop)
    }
}
