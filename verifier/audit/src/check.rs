//! Checks a whole export of the audit log, in one pass.

use std::io::{self, BufRead};

use sealroom_appraisal::Policy;
use sealroom_identity::TrustBundle;
use serde::Serialize;

use crate::error::not_genuine;
use crate::export::{Line, Reader};
use crate::merkle::{self, Frontier};
use crate::replay::Replay;
use crate::{Checkpoint, Error, Row};

/// What the auditor checks the log against, besides the trust domain's root certificate.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Expectations {
    /// Earlier states of the log, kept where its owner could not change them.
    pub checkpoints: Vec<Checkpoint>,
    /// The auditor's own policy, under which the evidence of each accepted guest is appraised
    /// again. An unset measurement or `HOST_DATA` means the workload's.
    pub policy: Option<Policy>,
}

/// What a genuine export holds.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The checkpoint that covers the export.
    #[serde(skip)]
    pub checkpoint: Checkpoint,
    /// The number of records.
    pub records: u64,
    /// How many leading records are known to be complete. `None` if no earlier checkpoint was
    /// given.
    pub complete_to: Option<u64>,
    /// The records whose report was appraised again.
    pub appraisals: u64,
    /// The claims (a client's signed request to take a sandbox) whose signature was checked again.
    pub claims: u64,
    /// The records that released secrets.
    pub releases: u64,
    /// The refusals of guests and clients.
    pub refusals: u64,
    /// The restores from a backup, each of which may have lost records.
    pub restores: u64,
    /// The records that granted something to a guest that the auditor's policy would refuse.
    pub policy_refusals: u64,
    /// The secret releases among `policy_refusals`.
    pub policy_refused_releases: u64,
}

/// Checks every byte of `export`, and replays each decision.
///
/// `observe` is called with each record as it is read. None is known to be genuine until this
/// returns `Ok`.
pub fn check(
    export: impl BufRead,
    trust: &TrustBundle,
    expected: &Expectations,
    mut observe: impl FnMut(&Row) -> io::Result<()>,
) -> Result<Summary, Error> {
    let (mut reader, checkpoint) = Reader::open(export, trust.anchor())?;
    let mut replay = Replay::new(trust, expected.policy.clone())?;
    let mut summary = Summary::of(checkpoint, expected);
    let mut earlier: Vec<_> = expected.checkpoints.iter().collect();
    earlier.sort_by_key(|checkpoint| std::cmp::Reverse(checkpoint.size()));
    let mut tree = Frontier::default();
    let mut fault = None;
    let mut conflict = None;
    while let Some(line) = reader.next()? {
        let record = match line {
            Line::Attachment(content) if fault.is_none() => {
                replay.attach(&content)?;
                continue;
            }
            Line::Attachment(_) => continue,
            Line::Record(record) => record,
        };
        // After a fault, keep hashing: only the Merkle root distinguishes a modified file from a
        // wrong decision.
        if fault.is_none() {
            match replay.take(tree.size(), record) {
                Ok(row) => observe(&row).map(|()| summary.count(&row))?,
                Err(error @ Error::Io(_)) => return Err(error),
                Err(error) => fault = Some((tree.size(), error)),
            }
        }
        tree.push(merkle::leaf(record));
        while let Some(kept) = earlier.pop_if(|kept| kept.size() <= tree.size()) {
            conflict = conflict.or((kept.root() != tree.root()).then_some(kept));
        }
    }

    let checkpoint = &summary.checkpoint;
    let hint =
        fault.as_ref().map(|(index, _)| format!("; the first fault shows at record {index}"));
    let hint = hint.unwrap_or_default();
    let signed = checkpoint.size();
    let found = tree.size();
    if signed != found {
        return Err(not_genuine(format_args!(
            "expected the {signed} records that were signed, found {found}{hint}"
        )));
    }
    if tree.root() != checkpoint.root() {
        return Err(not_genuine(format_args!(
            "records were changed or reordered after they were signed{hint}"
        )));
    }
    if let Some(kept) = conflict.or(earlier.pop()) {
        return Err(checkpoint.conflict_with(kept));
    }
    fault.map_or(Ok(()), |(_, error)| Err(error))?;
    replay.finish(checkpoint.epoch()).map(|()| summary)
}

impl Summary {
    fn of(checkpoint: Checkpoint, expected: &Expectations) -> Self {
        Self {
            records: checkpoint.size(),
            checkpoint,
            complete_to: expected.checkpoints.iter().map(Checkpoint::size).max(),
            appraisals: 0,
            claims: 0,
            releases: 0,
            refusals: 0,
            restores: 0,
            policy_refusals: 0,
            policy_refused_releases: 0,
        }
    }

    fn count(&mut self, row: &Row) {
        let is_refused = !row.policy_refuses.is_empty();
        for (count, applies) in [
            (&mut self.appraisals, row.measurement.is_some()),
            (&mut self.claims, row.event == "claimed"),
            (&mut self.releases, row.is_release()),
            (&mut self.refusals, row.is_refusal()),
            (&mut self.restores, row.event == "restored"),
            (&mut self.policy_refusals, is_refused),
            (&mut self.policy_refused_releases, is_refused && row.is_release()),
        ] {
            *count += u64::from(applies);
        }
    }
}
