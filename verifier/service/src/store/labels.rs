//! A sandbox's data-classification labels, such as `phi`. They mark the kinds of data that it has received, and
//! limit where it may connect.

use sealroom_audit::record::Event;
use sealroom_rules::{Label, Labels};

use super::Tx;
use crate::access::Guest;
use crate::database::params;
use crate::error::Error;

pub(crate) struct DataLabels<'t, 'c> {
    pub(super) tx: &'t Tx<'c>,
}

impl DataLabels<'_, '_> {
    /// Returns all of the sandbox's labels. Labels are never removed.
    pub(crate) fn add(&self, guest: &Guest, labels: Labels) -> Result<Labels, Error> {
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
        self.tx.execute(
            "UPDATE sandboxes SET data_labels = $2 WHERE id = $1",
            params![guest.attested().sandbox_id().to_string(), serde_json::to_string(&all)?],
        )?;
        self.tx
            .log()
            .record(Event::Labelled { labels, appraisal: self.tx.appraisals().of_guest(guest)? })
            .map(|_| all)
    }
}
