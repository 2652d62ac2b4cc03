//! Replays each decision, on the state that the earlier records built.
//!
//! Only the appraisal code is shared with the verifier. The other rules are implemented separately,
//! so that a mistake on either side shows up.

mod attachments;
mod consent;
mod domain;
mod evidence;
mod guests;
mod workspaces;

use sealroom_appraisal::{Appraiser, Policy, Roots};
use sealroom_identity::TrustBundle;

use self::attachments::Attachments;
use self::domain::Domain;
use crate::disk_map::DiskMap;
use crate::error::not_genuine;
use crate::record::Event;
use crate::{Epoch, Error, Record, Row};

pub(crate) struct Replay {
    appraiser: Appraiser,
    /// The auditor's own policy, if any.
    own_policy: Option<Policy>,
    attachments: Attachments,
    domain: Domain,
    sandboxes: DiskMap,
    workspaces: DiskMap,
}

/// An [`Error`] that does not know its record's index yet.
enum Fault {
    Broken(String),
    Other(Error),
}

impl<E: Into<Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        Self::Other(error.into())
    }
}

/// The fault of a record that breaks a rule.
fn broken(cause: impl ToString) -> Fault {
    Fault::Broken(cause.to_string())
}

fn require(holds: bool, otherwise: &str) -> Result<(), Fault> {
    holds.then_some(()).ok_or_else(|| broken(otherwise))
}

impl Replay {
    pub(crate) fn new(trust: &TrustBundle, own_policy: Option<Policy>) -> Result<Self, Error> {
        let roots = Roots::of_domain(trust.evidence_kind(), trust.simulated_root());
        Ok(Self {
            appraiser: Appraiser::new(roots.map_err(|_| Error::Format("a usable simulated root"))?),
            own_policy: own_policy.map(evidence::without_workload_expectations),
            attachments: Attachments::new()?,
            domain: Domain::new(trust.anchor().clone()),
            sandboxes: DiskMap::new()?,
            workspaces: DiskMap::new()?,
        })
    }

    pub(crate) fn attach(&mut self, content: &[u8]) -> Result<(), Error> {
        self.attachments.add(content)
    }

    /// Checks the next record, and applies it to the state.
    pub(crate) fn take(&mut self, index: u64, bytes: &[u8]) -> Result<Row, Error> {
        let record = Record::parse(index, bytes)?;
        let kind = self.appraiser.roots().evidence_kind();
        record.require_kind(kind)?;
        let mut row = Row::of(&record, kind);
        match self.decide(&record, &mut row) {
            Ok(()) => Ok(row),
            Err(Fault::Broken(cause)) => Err(Error::Wrong { index, cause }),
            Err(Fault::Other(error)) => Err(error),
        }
    }

    fn decide(&mut self, record: &Record, row: &mut Row) -> Result<(), Fault> {
        let Record { index, at, event, .. } = record;
        require(
            (*index == 0) == matches!(event, Event::Initialised { .. }),
            "the first record, and no other, must be the `founded` event",
        )?;
        self.attachments.named_by(event)?;
        match (event, event.appraisal()) {
            (_, Some(appraisal)) => self.check_guest_event(event, appraisal, *at, row),
            (
                Event::Claimed { .. }
                | Event::Extended { .. }
                | Event::Answered { .. }
                | Event::Revoked { .. },
                _,
            ) => self.change_sandbox(event, *at),
            (Event::WorkspaceRecovered { .. } | Event::WorkspaceDeleted { .. }, _) => {
                self.change_workspace(event, *at)
            }
            _ => self.domain.change(event, *at, row),
        }
    }

    pub(crate) fn finish(self, signed_in: Epoch) -> Result<(), Error> {
        self.attachments.require_none_waiting()?;
        if self.domain.epochs.last() != Some(&signed_in) {
            return Err(not_genuine(format_args!(
                "the checkpoint is of epoch {signed_in}, which is not the log's latest"
            )));
        }
        Ok(())
    }
}
