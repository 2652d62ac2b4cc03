//! An exported log, and the inputs that it is checked against.
//!
//! An inclusion proof shows that one record is in the log under a signed checkpoint. A witness is
//! another party that cosigns a checkpoint only if it extends the last one that it saw. A grant is
//! a recorded decision that allowed something, such as the release of a secret.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::Context;
use sealroom_audit::{
    Checkpoint, Expectations, InclusionProof, MAX_NOTE_BYTES, Row, Summary, WitnessKey, export,
};
use sealroom_sdk::{Client, TrustBundle};
use sealroom_util::EvidenceKind;

use crate::input;
use crate::progress::StatusLine;

#[derive(clap::Args)]
pub(crate) struct Source {
    /// An export, or - for standard input
    pub(super) file: PathBuf,
    /// The trust domain's trust.pem [default: that of the configuration]
    #[arg(long, value_name = "FILE")]
    trust: Option<PathBuf>,
    /// An earlier checkpoint, inclusion proof or export that was kept elsewhere. Only this can
    /// reveal a truncated or forked log
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    /// The key of a witness that must have cosigned one of those checkpoints
    #[arg(long, value_name = "KEY", requires = "checkpoint")]
    witness: Vec<WitnessKey>,
    /// Also evaluate each grant under this policy of your own
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

pub(super) struct Audit {
    pub(super) source: Source,
    pub(super) trust: TrustBundle,
}

pub(super) struct Checked {
    pub(super) summary: Summary,
    /// What each witness has cosigned, in words.
    pub(super) witnessed: Vec<String>,
    pub(super) has_policy: bool,
}

/// What an auditor must take on the word of the verifier's owner, since no hardware evidence proves
/// it.
pub(super) const OWNER_ASSERTS: &str = "the time and order of records; that each report was fresh; who held each client key; \
    the policies and TCB floors; which secrets were sent; what peers' status lists said; the rules on paths and arguments; the webhook's answers; why clients were denied; and that nothing was released unrecorded";

impl Source {
    pub(super) fn has_policy_or_checkpoint(&self) -> bool {
        self.policy.is_some() || !self.checkpoint.is_empty()
    }

    pub(super) fn with_trust(
        self,
        client: impl FnOnce() -> anyhow::Result<Client>,
    ) -> anyhow::Result<Audit> {
        let trust = match &self.trust {
            Some(path) => TrustBundle::load(path)?,
            None => client().context("give --trust")?.trust().clone(),
        };
        Ok(Audit { source: self, trust })
    }
}

fn open(path: &Path) -> anyhow::Result<Box<dyn BufRead>> {
    if path == input::STANDARD_INPUT {
        return Ok(Box::new(io::stdin().lock()));
    }
    Ok(Box::new(BufReader::with_capacity(
        1 << 16,
        File::open(path).with_context(|| input::name(path))?,
    )))
}

impl Audit {
    pub(super) fn check(
        &self,
        mut observe: impl FnMut(&Row) -> io::Result<()>,
    ) -> anyhow::Result<Checked> {
        let Source { file, checkpoint, witness, policy, .. } = &self.source;
        let mut expected = Expectations::default();
        expected.policy = policy.as_deref().map(input::policy).transpose()?;
        expected.checkpoints =
            checkpoint.iter().map(|path| self.read_checkpoint(path)).collect::<Result<_, _>>()?;
        let witnessed = witness
            .iter()
            .map(|key| cosignature(key, &expected.checkpoints))
            .collect::<Result<_, _>>()?;
        let mut line = StatusLine::default();
        let summary = sealroom_audit::check(open(file)?, &self.trust, &expected, |row| {
            line.draw(|| format!("Checking record {}", row.index));
            observe(row)
        });
        Ok(Checked {
            summary: summary.with_context(|| input::name(file))?,
            witnessed,
            has_policy: policy.is_some(),
        })
    }

    fn read_checkpoint(&self, path: &Path) -> anyhow::Result<Checkpoint> {
        let bytes = input::first_bytes(path, MAX_NOTE_BYTES + 1)?;
        let anchor = self.trust.anchor();
        let checkpoint = match export::checkpoint(&bytes[..], anchor) {
            _ if InclusionProof::begins(&bytes) => {
                InclusionProof::open(&bytes, &self.trust).map(|it| it.checkpoint().clone())
            }
            Err(sealroom_audit::Error::Format(_)) => Checkpoint::open(&bytes, anchor),
            checkpoint => checkpoint,
        };
        checkpoint.with_context(|| input::name(path))
    }

    pub(super) fn amd_proves(&self) -> &'static str {
        match self.trust.evidence_kind() {
            EvidenceKind::Amd => {
                "that a VM with the recorded launch digest, workload and patch levels held each attester key, \
                and made its report for a connection to this verifier's key"
            }
            EvidenceKind::Simulated => {
                "nothing: the evidence is simulated, and its host could have made it up"
            }
            EvidenceKind::BringUp => {
                "little: the host could enter these bring-up guests, so they count as simulated"
            }
        }
    }
}

fn cosignature(key: &WitnessKey, checkpoints: &[Checkpoint]) -> anyhow::Result<String> {
    let attempts = checkpoints.iter().map(|it| key.cosigned(it).map(|at| (it.size(), at)));
    let best = attempts.max_by_key(|attempt| attempt.as_ref().ok().copied());
    let (size, at) = best.context("give --checkpoint")??;
    Ok(format!("{} cosigned the first {size} records at {at}", key.name()))
}

impl Checked {
    fn completeness(&self) -> String {
        let Summary { complete_to, records, .. } = self.summary;
        match complete_to {
            None => "Completeness was not checked. The owner signs the log, so a truncation or a fork shows only against a checkpoint that was kept elsewhere (--checkpoint).".to_owned(),
            Some(size) if size == records => format!("All {size} records are those of the checkpoint that was given. Later ones may exist."),
            Some(size) => format!("The first {size} records are those of the checkpoint that was given. The completeness of the other {} was not checked.", records - size),
        }
    }

    /// The findings besides the verdict, a sentence each.
    pub(super) fn notes(&self) -> Vec<String> {
        let Summary { restores, policy_refusals, policy_refused_releases, .. } = self.summary;
        let mut notes = vec![self.completeness()];
        notes
            .extend(self.witnessed.iter().map(|cosignature| format!("The witness {cosignature}.")));
        notes.extend((restores > 0).then(|| format!("Restores from a backup: {restores}. The records between a backup and its restore are lost.")));
        notes.extend(self.has_policy.then(|| format!("Grants that your policy would refuse: {policy_refusals}. Releases of secrets among them: {policy_refused_releases}.")));
        notes
    }
}
