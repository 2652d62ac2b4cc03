//! A guest's evidence, as stored in audit records.

use aws_lc_rs::digest::{SHA512, digest};
use sealroom_appraisal::{Appraiser, Endorsements, Policy, Report, ReportData, Verdict};
use sealroom_audit::record::{Appraisal, Bytes, RULES};
use sealroom_identity::WorkloadName;
use sealroom_util::Timestamp;

use super::Tx;
use crate::access::{Guest, GuestConnection};
use crate::error::Error;

/// The inputs of a recorded appraisal, and its time.
pub(crate) struct Evidence {
    report: Report,
    report_data: ReportData,
    endorsements: Endorsements,
    pub(crate) policy: Policy,
    at: Timestamp,
}

impl Evidence {
    /// Appraises the same evidence at the same time, under `policy`.
    pub(crate) fn under(&self, policy: &Policy, appraiser: &Appraiser) -> Verdict {
        appraiser.appraise(
            &self.report,
            &self.endorsements,
            &policy.clone().expecting_report_data(self.report_data),
            self.at,
        )
    }
}

pub(crate) struct Appraisals<'t, 'c> {
    pub(super) tx: &'t Tx<'c>,
}

impl Appraisals<'_, '_> {
    /// Stores the guest's certificates and policy as attachments (blobs that records refer to by
    /// digest), so the result must go into the next audit record.
    pub(super) fn of_guest(&self, guest: &Guest) -> Result<Appraisal, Error> {
        self.of_connection(guest.connection(), &guest.workload().name, guest.policy())
    }

    pub(super) fn of_connection(
        &self,
        connection: &GuestConnection,
        workload: &WorkloadName,
        policy: &Policy,
    ) -> Result<Appraisal, Error> {
        let evidence = &connection.evidence;
        let endorsements = evidence.unchecked_endorsements().to_der().into_iter();
        Ok(Appraisal {
            rules: RULES,
            sandbox: connection.unverified_id(),
            workload: workload.clone(),
            attested_at: connection.since,
            returning: connection.is_returning,
            report: Bytes(evidence.unchecked_report().as_bytes().to_vec()),
            binding: Bytes(evidence.binding()),
            claims: Bytes(evidence.unchecked_claims().to_vec()),
            endorsements: endorsements
                .map(|der| self.tx.log().attach(der))
                .collect::<Result<_, _>>()?,
            policy: self
                .tx
                .log()
                .attach(policy.clone().with_explicit_floors().to_toml().into_bytes())?,
        })
    }

    /// The evidence of a record that holds an appraisal.
    pub(crate) fn evidence(&self, index: u64) -> Result<Evidence, Error> {
        let record = self.tx.log().get(index)?;
        let stored = record
            .event
            .appraisal()
            .ok_or_else(|| Error::Internal(format!("record {index} holds no appraisal")))?;
        let mut endorsements = Endorsements::default();
        for digest in &stored.endorsements {
            endorsements.add_der(&self.tx.log().attachment(digest)?).map_err(Error::internal)?;
        }
        let report_data = digest(&SHA512, &stored.binding.0).as_ref().try_into();
        Ok(Evidence {
            report: Report::parse(&stored.report.0).map_err(Error::internal)?,
            report_data: ReportData::from_bytes(report_data.map_err(Error::internal)?),
            endorsements,
            policy: Policy::from_toml(&self.tx.log().attachment(&stored.policy)?)
                .map_err(Error::internal)?,
            at: record.at,
        })
    }
}
