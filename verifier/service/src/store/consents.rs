//! A sandbox's data labels, and the salts that keep paths and arguments out of the log.

use sealroom_audit::record::Event;
use sealroom_formats::Sha256Digest;
use sealroom_rules::{Label, Labels, Subject};

use super::Tx;
use crate::access::Guest;
use crate::database::params;
use crate::error::Error;

pub(crate) struct Commitment {
    pub(super) salt: [u8; 32],
    pub(super) digest: Sha256Digest,
}

impl Commitment {
    pub(crate) fn to(subject: &Subject) -> Result<Self, Error> {
        let mut salt = [0; 32];
        aws_lc_rs::rand::fill(&mut salt).map_err(Error::internal)?;
        Ok(Self::salted(subject, salt))
    }

    pub(super) fn salted(subject: &Subject, salt: [u8; 32]) -> Self {
        Self { salt, digest: Subject::commitment(&salt, &subject.line()) }
    }
}

impl Tx<'_> {
    pub(super) fn record_salted(&self, event: Event, commitment: &Commitment) -> Result<(), Error> {
        self.execute(
            "INSERT INTO salts VALUES ($1, $2)",
            params![self.record(event)?, commitment.salt.to_vec()],
        )
        .map(drop)
    }

    pub(crate) fn salt(&self, record: u64) -> Result<Vec<u8>, Error> {
        let found = self
            .rows("SELECT salt FROM salts WHERE audit = $1", params![record], |row| {
                row.get("salt")
            })?
            .pop();
        found.ok_or_else(|| Error::NotFound(format!("record {record} has no commitment")))
    }

    /// Returns all that the sandbox has now. It never loses one.
    pub(crate) fn add_labels(&self, guest: &Guest, labels: Labels) -> Result<Labels, Error> {
        let held = guest.labels();
        if labels.is_subset(&held) {
            return Ok(held);
        }
        let all: Labels = held.union(&labels).cloned().collect();
        if all.len() > Label::MAX_COUNT {
            return Err(Error::Denied(format!(
                "a sandbox has at most {} data labels",
                Label::MAX_COUNT
            )));
        }
        self.execute(
            "UPDATE sandboxes SET data_labels = $2 WHERE id = $1",
            params![guest.attested().sandbox_id().to_string(), serde_json::to_string(&all)?],
        )?;
        self.record(Event::Labelled { labels, appraisal: self.appraisal(guest)? }).map(|_| all)
    }
}
