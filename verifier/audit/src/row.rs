//! A checked record, as one line of a table.

use sealroom_appraisal::ChipId;
use sealroom_identity::{ClientName, SandboxId, WorkloadName};
use sealroom_util::{EvidenceKind, Measurement, Timestamp};
use serde::Serialize;

use crate::Record;
use crate::record::{Basis, Event, SecretVersion};

/// A summary of one audit record: the event, and the client, workload and sandbox involved.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Row {
    /// The record's index in the log.
    pub index: u64,
    /// When the verifier wrote it, by its own clock.
    pub at: Timestamp,
    /// Whether the evidence gives no confidentiality: it is simulated, or from a hardware test
    /// (bring-up).
    pub simulated: bool,
    /// The trust domain's kind of evidence.
    pub evidence_kind: EvidenceKind,
    /// The record's `event`.
    pub event: &'static str,
    /// The workload concerned.
    pub workload: Option<WorkloadName>,
    /// The sandbox concerned.
    pub sandbox: Option<SandboxId>,
    /// The client that asked, or else the one that claimed the sandbox.
    pub client: Option<ClientName>,
    /// The secrets that were released or changed.
    pub secrets: Vec<SecretVersion>,
    /// The launch digest in the guest's report.
    pub measurement: Option<Measurement>,
    /// The chip that signed it.
    pub chip_id: Option<ChipId>,
    /// Any other details, as text. It may hold anything that a user wrote.
    pub detail: String,
    /// The checks by which the auditor's own policy would refuse what was granted.
    pub policy_refuses: Vec<String>,
}

impl Row {
    /// Whether the record released secrets.
    pub fn is_release(&self) -> bool {
        matches!(self.event, "admitted" | "refreshed" | "permitted") && !self.secrets.is_empty()
    }

    /// Whether it records a refusal.
    pub fn is_refusal(&self) -> bool {
        matches!(self.event, "guest_refused" | "denied")
    }

    /// What the record says by itself. The replay adds what it learns.
    pub(crate) fn of(record: &Record, evidence_kind: EvidenceKind) -> Self {
        let appraisal = record.event.appraisal();
        let mut row = Self {
            index: record.index,
            at: record.at,
            simulated: record.non_confidential,
            evidence_kind,
            event: "",
            workload: appraisal.map(|it| it.workload.clone()),
            sandbox: appraisal.map(|it| it.sandbox),
            client: None,
            secrets: Vec::new(),
            measurement: None,
            chip_id: None,
            detail: String::new(),
            policy_refuses: Vec::new(),
        };
        (row.event, row.detail) = describe(&record.event);
        row.name_parties(&record.event);
        row
    }

    fn name_parties(&mut self, event: &Event) {
        if let Event::Admitted { released, .. }
        | Event::Refreshed { released, .. }
        | Event::Permitted { released, .. } = event
        {
            self.secrets.clone_from(released);
        }
        let (by, workload) = match event {
            Event::RestoreConfirmed { by }
            | Event::ClientRevoked { by, .. }
            | Event::Admitted { by, .. } => (Some(by), None),
            Event::WorkloadDefined { by, workload, .. }
            | Event::WorkspaceRecovered { by, workload, .. }
            | Event::WorkspaceDeleted { by, workload, .. }
            | Event::CredentialsWithdrawn { by, workload, .. } => (Some(by), Some(workload)),
            Event::Claimed { by, workload, sandbox, .. }
            | Event::Answered { by, workload, sandbox, .. }
            | Event::Extended { by, workload, sandbox, .. }
            | Event::Revoked { by, workload, sandbox } => {
                self.sandbox = Some(*sandbox);
                (Some(by), Some(workload))
            }
            Event::SecretStored(change)
            | Event::SecretSelected(change)
            | Event::SecretDeleted(change) => {
                let deleted = matches!(event, Event::SecretDeleted(_));
                let versions =
                    if deleted { &change.destroyed[..] } else { change.current.as_slice() };
                let named = |version: &u32| SecretVersion {
                    secret: change.secret.clone(),
                    version: *version,
                };
                self.secrets = versions.iter().map(named).collect();
                (Some(&change.by), Some(&change.workload))
            }
            Event::Denied(denial) => {
                self.sandbox = denial.sandbox;
                (denial.by.as_ref(), denial.workload.as_ref())
            }
            _ => (None, None),
        };
        self.client = by.map(|by| by.client.clone());
        self.workload = self.workload.take().or_else(|| workload.cloned());
    }
}

fn describe(event: &Event) -> (&'static str, String) {
    let bare = |name| (name, String::new());
    match event {
        Event::Initialised { epoch, .. } => ("founded", format!("epoch {epoch}")),
        Event::KeysRenewed { .. } => bare("keys_renewed"),
        Event::IssuingKeysRotated { generation, signs_from, .. } => {
            ("issuing_keys_rotated", format!("generation {generation} signs from {signs_from}"))
        }
        Event::MasterKeyChanged { kind } => ("master_key_changed", kind.clone()),
        Event::BackedUp => bare("backed_up"),
        Event::Restored { epoch, backup_at } => {
            ("restored", format!("epoch {epoch}; what happened after {backup_at} is lost"))
        }
        Event::RestoreConfirmed { .. } => bare("restore_confirmed"),
        Event::Federated { domain, url, .. } => ("federated", format!("{domain} at {url}")),
        Event::Unfederated { domain } => ("unfederated", domain.to_string()),
        Event::ClientIssued { .. } => bare("client_issued"),
        Event::ClientRevoked { holder, .. } => {
            ("client_revoked", format!("{}, key {:.16}", holder.client, holder.key.to_string()))
        }
        Event::WorkloadDefined { workload_version, .. } => {
            ("workload_defined", format!("version {workload_version}"))
        }
        Event::SecretStored(_) => bare("secret_stored"),
        Event::SecretSelected(_) => bare("secret_selected"),
        Event::SecretDeleted(_) => bare("secret_deleted"),
        Event::Enrolled { .. } => bare("enrolled"),
        Event::Renewed { .. } => bare("renewed"),
        Event::Claimed { until, .. } => ("claimed", format!("until {until}")),
        Event::Extended { until, .. } => ("extended", format!("until {until}")),
        Event::Admitted { .. } => bare("admitted"),
        Event::Refreshed { .. } => bare("refreshed"),
        Event::IdentityIssued { serial, until, .. } => {
            ("identity_issued", format!("serial {serial}, until {until}"))
        }
        Event::TokenIssued { audiences, .. } => ("token_issued", audiences.join(", ")),
        Event::PeerAdmitted { peer, .. } => ("peer_admitted", peer.to_string()),
        Event::Labelled { labels, .. } => {
            ("labelled", labels.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
        }
        Event::Permitted { destination, basis, .. } => {
            let what = destination.as_ref().map_or("a command".to_owned(), ToString::to_string);
            let basis = match basis {
                Basis::Rule => "a rule".to_owned(),
                Basis::Webhook => "the webhook".to_owned(),
                Basis::Approval(id) => format!("approval {id}"),
            };
            ("permitted", format!("{what}, by {basis}"))
        }
        Event::Answered { approval, grant, until, .. } => {
            ("answered", format!("approval {approval}: {grant}, until {until}"))
        }
        Event::CredentialsWithdrawn { serials, .. } => {
            ("credentials_withdrawn", format!("{} in all", serials.len()))
        }
        Event::Revoked { .. } => bare("revoked"),
        Event::Finished { .. } => bare("finished"),
        Event::WorkspaceOpened { workspace, current, .. } => (
            "workspace_opened",
            format!("{workspace}, version {}", current.map_or(0, |it| it.number)),
        ),
        Event::WorkspaceSealed { workspace, current, .. } => (
            "workspace_sealed",
            format!("{workspace}, version {}, hash {}", current.number, current.hash),
        ),
        Event::WorkspaceRecovered { workspace, current, .. } => (
            "workspace_recovered",
            format!("{workspace}, version {}, hash {}", current.number, current.hash),
        ),
        Event::WorkspaceDeleted { workspace, .. } => ("workspace_deleted", workspace.to_string()),
        Event::GuestRefused { reason, .. } => ("guest_refused", reason.clone()),
        Event::Denied(denial) => ("denied", format!("{}: {}", denial.operation, denial.reason)),
        Event::Unknown => bare("unknown"),
    }
}
