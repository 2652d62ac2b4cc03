//! The certificates and CRLs that lie beside the reports in one folder. A leaf is the certificate
//! of a report's signing key: a VCEK or a VLEK.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use sealroom_appraisal::{ChipId, Endorsements};
use sealroom_evidence::Evidence;
use sealroom_util::Sha256Digest;

use super::files::{self, Found};
use crate::input;

/// A chip's identifier, cut short: a collision costs only the reading of a file.
type ChipKey = [u8; 8];
/// The key under which VLEKs are indexed, since they name no chip.
const NO_CHIP: ChipKey = [0; 8];

/// There may be as many leaf certificates as reports, so they are indexed here and read when
/// needed.
#[derive(Default)]
pub(super) struct Neighbours {
    /// Intermediates and CRLs, from every file.
    shared: Endorsements,
    /// By chip, then by content, so that copies of a certificate take no room.
    leaves: BTreeMap<(ChipKey, Sha256Digest), PathBuf>,
    reports: usize,
}

impl Neighbours {
    /// A file that cannot be read is left to the walk, which reports it.
    pub(super) fn index(folder: &Path) -> anyhow::Result<Self> {
        let mut neighbours = Self::default();
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            match path.is_file().then(|| files::read(&path)) {
                Some(Found::Report(_)) => neighbours.reports += 1,
                Some(Found::Endorsements(found)) => neighbours.file(&path, &found)?,
                _ => {}
            }
        }
        Ok(neighbours)
    }

    fn file(&mut self, path: &Path, found: &Endorsements) -> anyhow::Result<()> {
        self.shared.merge(&found.without_leaves()).with_context(|| input::name(path))?;
        let content = Sha256Digest::of(&found.to_der().concat());
        for chip in found.leaf_chips() {
            self.leaves
                .entry((chip.map_or(NO_CHIP, key), content))
                .or_insert_with(|| path.to_owned());
        }
        Ok(())
    }

    /// Adds the folder's certificates to `evidence`. Among several reports, a leaf that does not
    /// match this one belongs to another report, and is no sign of forgery.
    pub(super) fn add_to(&self, evidence: &mut Evidence) -> anyhow::Result<()> {
        let Evidence { report, endorsements, .. } = evidence;
        endorsements.merge(&self.shared)?;
        let chip = key(report.chip_id());
        let is_alone = self.reports == 1;
        let [first, last] = [0, 0xff].map(|byte| Sha256Digest::from_bytes([byte; _]));
        let filed_under = |chip| self.leaves.range((chip, first)..=(chip, last));
        let paths: Vec<&PathBuf> = match chip {
            NO_CHIP => self.leaves.values().collect(),
            _ => filed_under(chip).chain(filed_under(NO_CHIP)).map(|(_, path)| path).collect(),
        };
        let mut has_leaf = false;
        for path in paths {
            let found = input::endorsements(path)?;
            if found.names_key_of(report) {
                endorsements.merge(&found)?;
                has_leaf = true;
            }
        }
        if is_alone && !has_leaf {
            // The checks will say how the leaf and the report differ.
            if let Some(path) = self.leaves.values().next() {
                endorsements.merge(&input::endorsements(path)?)?;
            }
        }
        Ok(())
    }
}

fn key(chip: ChipId) -> ChipKey {
    std::array::from_fn(|index| chip.as_bytes()[index])
}
