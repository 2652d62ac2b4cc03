//! The roots, certificates and policy under which one run appraises its reports.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use sealroom_appraisal::{Endorsements, Policy, Roots};
use sealroom_evidence::Evidence;
use sealroom_kds::{Address, Source};
use sealroom_util::Timestamp;
use serde_json::Value;

use super::image::ExpectedImage;
use crate::input;

/// The flags that decide whether a report is genuine.
#[derive(Debug, clap::Args)]
pub(crate) struct AppraiserArgs {
    /// A VCEK, a VLEK, an intermediate, a bundle or a certificate table; repeat in any order
    #[arg(long = "cert", value_name = "FILE")]
    certificates: Vec<PathBuf>,
    /// AMD's revocation list; repeat for several products
    #[arg(long = "crl", value_name = "FILE")]
    crls: Vec<PathBuf>,
    /// A trust domain's trust.pem; a simulated root in it takes the place of AMD's roots
    #[arg(long, value_name = "FILE")]
    trust: Option<PathBuf>,
    /// Verify as of this date or RFC 3339 time [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<Timestamp>,
    /// Use no network, only the certificates that are supplied or cached
    #[arg(long)]
    offline: bool,
    /// Ask this mirror in place of AMD's key service
    #[arg(long, env = "SEALROOM_KDS_URL", value_name = "URL")]
    kds_url: Option<Address>,
}

pub(crate) struct Appraiser {
    appraiser: sealroom_offline::ReportAppraiser,
    image: Option<ExpectedImage>,
}

pub(crate) struct Appraised {
    pub(crate) report: sealroom_offline::AppraisedReport,
    /// The variant (platform and vCPU count) of `--image` that has the report's digest.
    pub(crate) variant: Option<String>,
}

impl AppraiserArgs {
    pub(crate) fn open(&self, policy: Policy, image: Option<&Path>) -> anyhow::Result<Appraiser> {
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
        let image = image.map(|folder| ExpectedImage::open(folder, &roots)).transpose()?;
        let policy = image
            .iter()
            .fold(policy, |policy, image| policy.expecting_measurements(image.digests()));
        let source = Source::chosen(self.offline, self.kds_url.clone());
        let at = self.at.unwrap_or_else(Timestamp::now);
        Ok(Appraiser {
            appraiser: sealroom_offline::ReportAppraiser::new(roots, policy, supplied, source, at),
            image,
        })
    }
}

impl Appraiser {
    pub(super) fn policy(&self) -> &Policy {
        self.appraiser.policy()
    }

    pub(crate) fn appraise(&self, evidence: Evidence) -> anyhow::Result<Appraised> {
        let digest = evidence.report.measurement();
        let mut report = self.appraiser.appraise(evidence)?;
        let variant = self.image.as_ref().and_then(|image| image.variant_with(digest));
        if let (Some(image), None) = (&self.image, &variant) {
            report.warnings.extend(image.explain(digest));
        }
        Ok(Appraised { report, variant })
    }
}

impl Appraised {
    pub(super) fn to_json(&self) -> Value {
        let mut value = self.report.to_json();
        value["image_variant"] = self.variant.clone().into();
        value
    }
}
