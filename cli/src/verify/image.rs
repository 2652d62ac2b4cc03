//! `verify --image`: an image's launch digests as the expected ones.
//!
//! A variant is the image as built for one platform and vCPU count. Each has its own launch digest.
//! A bring-up trust domain only tests a new SEV-SNP machine: its guests boot OVMF, and their host
//! can enter them.

use std::collections::HashMap;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::ensure;
use sealroom_appraisal::Roots;
use sealroom_image::Platform;
use sealroom_image_inspect::{Folder, Variant};
use sealroom_util::{EvidenceKind, Measurement};

/// `SEV_FEATURES` in every image: SEV-SNP and nothing else.
const FEATURES: u64 = 1;

pub(super) struct ExpectedImage {
    folder: Folder,
    platform: Platform,
    /// The digest and name of each variant on that platform.
    variants: Vec<(Measurement, String)>,
    /// Digests that this image would have on the other platform or with one feature bit changed,
    /// each with its explanation.
    near_misses: OnceLock<HashMap<Measurement, String>>,
}

impl ExpectedImage {
    /// The auditor will go on to read the folder's files, so they must be the measured ones.
    pub(super) fn open(path: &Path, roots: &Roots) -> anyhow::Result<Self> {
        ensure!(
            roots.evidence_kind() != EvidenceKind::BringUp,
            "--image does not know a bring-up domain's firmware; name the digest in a policy"
        );
        let folder = Folder::open(path)?;
        folder.check_files()?;
        // The trusted root decides the platform, so that a report cannot choose it.
        let platform = if roots.evidence_kind() == EvidenceKind::Simulated {
            Platform::Simulated
        } else {
            Platform::Snp
        };
        let variants = (folder.variants().iter())
            .filter(|variant| variant.launch().platform() == platform)
            .map(|variant| (variant.launch().measurement(), variant.name()))
            .collect();
        Ok(Self { folder, platform, variants, near_misses: OnceLock::new() })
    }

    pub(super) fn digests(&self) -> impl Iterator<Item = Measurement> {
        self.variants.iter().map(|(digest, _)| *digest)
    }

    pub(super) fn variant_with(&self, digest: Measurement) -> Option<String> {
        self.variants.iter().find(|(own, _)| *own == digest).map(|(_, name)| name.clone())
    }

    /// Says how this image could have come to a digest that is not an expected one.
    pub(super) fn explain(&self, digest: Measurement) -> Option<String> {
        let near_misses = || self.folder.variants().iter().flat_map(|it| self.misses(it)).collect();
        self.near_misses.get_or_init(near_misses).get(&digest).cloned()
    }

    fn misses(&self, variant: &Variant) -> Vec<(Measurement, String)> {
        let launch = variant.launch();
        let start = format!("the report has the digest of the image's variant {}", variant.name());
        if launch.platform() != self.platform {
            let text = format!("{start}, but only {} variants fit the trusted root", self.platform);
            return vec![(launch.measurement(), text)];
        }
        let flip = |bit: u32| {
            let features = FEATURES ^ 1 << bit;
            let text = format!(
                "{start} with the SEV features {features:#x} in place of {FEATURES:#x}: \
                 look for a host setting that changes bit {bit}"
            );
            (launch.measurement_with_features(features), text)
        };
        (1..u64::BITS).map(flip).collect()
    }
}
