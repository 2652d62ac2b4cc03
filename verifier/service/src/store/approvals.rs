//! Requests and commands that await an administrator's approval, and the answers still in force.
//!
//! An approval's *subject* is that request or command. Its *commitment* is the salted hash of the
//! subject that the audit log holds.

use std::time::Duration;

use sealroom_audit::record::{Event, Grant};
use sealroom_identity::{SandboxId, WorkloadName};
use sealroom_rules::Subject;
use sealroom_util::Timestamp;

use super::{Commitment, Tx};
use crate::access::{Claimed, Permit};
use crate::database::{Value, params};
use crate::error::Error;
use crate::vault::{Sealed, Vault};

/// A pending approval outlives the guest's timeout, so that a retry can use a late answer.
const APPROVAL_LIFETIME: Duration = Duration::from_secs(600);
const MAX_PER_SANDBOX: u64 = 64;
/// With the largest subjects, this many still fit one gRPC message.
const PAGE_SIZE: usize = 3;
const SELECT: &str = "SELECT a.id, sandbox, workload, subject, seed, answer, asked_at, expires
    FROM approvals a JOIN sandboxes s ON sandbox = s.id WHERE expires > $1 AND ends_at > $1 AND revoked = 0";

pub(crate) struct Approval {
    pub(crate) id: String,
    pub(crate) sandbox: SandboxId,
    pub(crate) workload: WorkloadName,
    pub(crate) subject: Subject,
    pub(crate) commitment: Commitment,
    /// `None` while the approval is pending.
    pub(crate) answer: Option<Grant>,
    pub(crate) asked_at: Timestamp,
    pub(crate) expires: Timestamp,
}

pub(crate) struct Approvals<'t, 'c> {
    pub(super) tx: &'t Tx<'c>,
}

impl Approvals<'_, '_> {
    /// The unexpired approvals that meet `condition`, in which `parameter` is `$2`.
    fn matching(
        &self,
        vault: &Vault,
        condition: &str,
        parameter: Value,
    ) -> Result<Vec<Approval>, Error> {
        self.tx.rows(
            &format!("{SELECT} AND {condition}"),
            &[self.tx.now.unix().into(), parameter],
            |row| {
                let id: String = row.get("id")?;
                let subject = vault.open_subject(&id, &Sealed(row.get("subject")?))?;
                Ok(Approval {
                    id,
                    sandbox: row.parsed("sandbox")?,
                    workload: row.parsed("workload")?,
                    commitment: Commitment::seeded(&subject, row.get("seed")?, vault),
                    subject,
                    answer: row
                        .get::<Option<String>>("answer")?
                        .map(|_| row.json("answer"))
                        .transpose()?,
                    asked_at: row.time("asked_at")?,
                    expires: row.time("expires")?,
                })
            },
        )
    }

    pub(crate) fn list(&self, vault: &Vault, after: &str) -> Result<Vec<Approval>, Error> {
        self.matching(vault, &format!("a.id > $2 ORDER BY a.id LIMIT {PAGE_SIZE}"), after.into())
    }

    /// Finds or creates the approval for exactly `subject`. A single-use answer is consumed.
    pub(crate) fn ask(
        &self,
        vault: &Vault,
        guest: &Claimed,
        subject: &Subject,
    ) -> Result<Approval, Error> {
        let sandbox = guest.attested().sandbox_id();
        let expires = self.tx.now.plus(APPROVAL_LIFETIME);
        let fingerprint = hex::encode(vault.fingerprint(sandbox, subject)?);
        if let Some(approval) =
            self.matching(vault, "fingerprint = $2", fingerprint.as_str().into())?.pop()
        {
            match approval.answer {
                Some(Grant::Standing) => 0,
                Some(_) => self.tx.execute(
                    "DELETE FROM approvals WHERE id = $1",
                    params![approval.id.as_str()],
                )?,
                None => self.tx.execute(
                    "UPDATE approvals SET expires = $2 WHERE id = $1 AND expires < $3",
                    params![
                        approval.id.as_str(),
                        expires.unix(),
                        self.tx.now.plus(APPROVAL_LIFETIME / 2).unix()
                    ],
                )?,
            };
            return Ok(approval);
        }
        self.tx.execute("DELETE FROM approvals WHERE expires <= $1 OR EXISTS (SELECT 1 FROM sandboxes s WHERE s.id = sandbox AND (revoked = 1 OR ends_at <= $1))", params![self.tx.now.unix()])?;
        if self.tx.value::<u64>(
            "SELECT count(*) FROM approvals WHERE sandbox = $1",
            params![sandbox.to_string()],
        )? >= MAX_PER_SANDBOX
        {
            return Err(Error::Denied(format!(
                "a sandbox has at most {MAX_PER_SANDBOX} approvals that are pending or in force"
            )));
        }
        let commitment = Commitment::to(subject, vault)?;
        let mut id = [0; 8];
        aws_lc_rs::rand::fill(&mut id).map_err(Error::internal)?;
        let id = hex::encode(id);
        let row = params![
            id.as_str(),
            sandbox.to_string(),
            vault.seal_subject(&id, subject)?.0,
            fingerprint,
            commitment.seed.clone(),
            self.tx.now.unix(),
            expires.unix()
        ];
        self.tx.execute("INSERT INTO approvals VALUES ($1, $2, $3, $4, $5, NULL, $6, $7)", row)?;
        Ok(Approval {
            id,
            sandbox,
            workload: guest.workload().name.clone(),
            subject: subject.clone(),
            commitment,
            answer: None,
            asked_at: self.tx.now,
            expires,
        })
    }

    /// Without `lasts`, the answer expires after the same time as a pending approval.
    pub(crate) fn answer(
        &self,
        vault: &Vault,
        permit: &Permit<'_>,
        id: &str,
        grant: Grant,
        lasts: Option<Duration>,
    ) -> Result<Approval, Error> {
        let approval = self.matching(vault, "a.id = $2", id.into())?.pop();
        let approval = approval
            .ok_or_else(|| Error::NotFound(format!("no approval {id} is pending or in force")))?;
        let until = self.tx.now.plus(lasts.unwrap_or(APPROVAL_LIFETIME));
        self.tx.execute(
            "UPDATE approvals SET answer = $2, expires = $3 WHERE id = $1",
            params![id, serde_json::to_string(&grant)?, until.unix()],
        )?;
        let Approval { sandbox, workload, commitment, .. } = &approval;
        let event = Event::Answered {
            by: permit.actor(),
            sandbox: *sandbox,
            workload: workload.clone(),
            approval: id.to_owned(),
            commitment: commitment.digest,
            grant,
            until,
        };
        self.tx.commitments().record(event, commitment).map(|()| Approval {
            answer: Some(grant),
            expires: until,
            ..approval
        })
    }
}
