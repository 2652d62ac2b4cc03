//! What every report of one run is judged by.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use sealroom_appraisal::{Appraiser, Endorsements, Policy, Roots, Verdict};
use sealroom_evidence::Evidence;
use sealroom_formats::Timestamp;

use super::image::ExpectedImage;
use crate::certs::{Completer, KeyServiceArgs};
use crate::input;

/// What decides whether a report is genuine.
#[derive(Debug, clap::Args)]
pub(crate) struct JudgeArgs {
    /// A VCEK, a VLEK, an intermediate, a bundle or a certificate table; repeat in any order
    #[arg(long = "cert", value_name = "FILE")]
    certificates: Vec<PathBuf>,
    /// AMD's revocation list; repeat for several products
    #[arg(long = "crl", value_name = "FILE")]
    crls: Vec<PathBuf>,
    /// A stack's trust.pem; a simulated root in it takes the place of AMD's roots
    #[arg(long, value_name = "FILE")]
    trust: Option<PathBuf>,
    /// Judge as of this date or RFC 3339 time [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<Timestamp>,
    #[command(flatten)]
    key_service: KeyServiceArgs,
}

pub(crate) struct Judge {
    appraiser: Appraiser,
    supplied: Endorsements,
    completer: Completer,
    policy: Policy,
    at: Timestamp,
    trusts_a_simulator: bool,
    image: Option<ExpectedImage>,
}

/// A report and how it fared.
pub(crate) struct Judged {
    pub(crate) evidence: Evidence,
    pub(crate) verdict: Verdict,
    pub(crate) at: Timestamp,
    /// The variant of `--image` that has the report's digest.
    pub(crate) variant: Option<String>,
    /// Trouble with the key service or its cache, and why a digest may differ.
    pub(crate) warnings: Vec<String>,
}

impl JudgeArgs {
    pub(crate) fn open(&self, policy: Policy) -> anyhow::Result<Judge> {
        let mut supplied = Endorsements::default();
        for path in self.crls.iter().chain(&self.certificates) {
            let found = input::endorsements(path)?;
            // Otherwise the wrong file would quietly skip the check that was asked for.
            ensure!(
                found.crl_count() > 0 || !self.crls.contains(path),
                "{}: expected a CRL, found only certificates",
                input::name(path)
            );
            supplied.merge(&found).with_context(|| input::name(path))?;
        }
        let roots = self.trust.as_deref().map_or_else(|| Ok(Roots::amd()), input::roots)?;
        Ok(Judge {
            trusts_a_simulator: roots.is_simulated(),
            image: None,
            appraiser: Appraiser::new(roots),
            supplied,
            completer: self.key_service.open()?.for_policy(&policy),
            policy,
            at: self.at.unwrap_or_else(Timestamp::now),
        })
    }
}

impl Judge {
    /// The trusted root chooses the platform, so a report has no say in it.
    pub(super) fn expecting_image(self, folder: &Path) -> anyhow::Result<Self> {
        ensure!(
            self.trusts_a_simulator == self.appraiser.roots().is_marked(),
            "--image does not know a bring-up domain's firmware; name the digest in a policy"
        );
        let image = ExpectedImage::open(folder, self.trusts_a_simulator)?;
        let policy = self.policy.expecting_measurements(image.digests());
        Ok(Self { policy, image: Some(image), ..self })
    }

    pub(super) fn policy(&self) -> &Policy {
        &self.policy
    }

    pub(crate) fn judge(&self, mut evidence: Evidence) -> anyhow::Result<Judged> {
        let Self { appraiser, supplied, completer, policy, at, image, .. } = self;
        let Evidence { report, azure_claims, endorsements, .. } = &mut evidence;
        endorsements.merge(supplied)?;
        let mut warnings = completer.complete(report, appraiser, endorsements, *at)?;
        let verdict = match azure_claims {
            Some(claims) => appraiser.appraise_azure(report, claims, endorsements, policy, *at),
            None => appraiser.appraise(report, endorsements, policy, *at),
        };
        let variant = image.as_ref().and_then(|image| image.variant_with(report.measurement()));
        if let (Some(image), None) = (image, &variant) {
            warnings.extend(image.explain(report.measurement()));
        }
        Ok(Judged { evidence, verdict, at: *at, variant, warnings })
    }
}
