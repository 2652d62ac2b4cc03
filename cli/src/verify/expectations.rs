//! The policy of one run: a file, flags, or both.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::ensure;
use sealroom_appraisal::{HostData, Policy, ReportData};
use sealroom_util::Measurement;

use crate::input;

#[derive(Debug, clap::Args)]
pub(super) struct ExpectationArgs {
    /// A policy file. --measurement, --host-data and --report-data each replace one of its keys
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The launch digest that you expect; repeat to allow several
    #[arg(long, value_name = "HEX|skip")]
    measurement: Vec<Expectation<Measurement>>,
    /// The HOST_DATA that the host should have set at launch
    #[arg(long, value_name = "HEX|skip")]
    host_data: Option<Expectation<HostData>>,
    /// Your nonce; with skip, an old report passes too
    #[arg(long, value_name = "HEX|skip")]
    report_data: Option<Expectation<ReportData>>,
}

#[derive(Debug, Clone, Copy)]
enum Expectation<T> {
    Value(T),
    Skip,
}

impl<T: FromStr> FromStr for Expectation<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("skip") {
            Ok(Self::Skip)
        } else {
            text.parse().map(Self::Value)
        }
    }
}

impl ExpectationArgs {
    pub(super) fn policy(&self) -> anyhow::Result<Policy> {
        let policy = self.policy.as_deref().map(input::policy).transpose()?.unwrap_or_default();
        let policy = match self.measurement.as_slice() {
            [] => policy,
            [Expectation::Skip] => policy.skipping_measurement(),
            several => {
                let digests: Vec<Measurement> = (several.iter())
                    .filter_map(|each| match each {
                        Expectation::Value(digest) => Some(*digest),
                        Expectation::Skip => None,
                    })
                    .collect();
                ensure!(digests.len() == several.len(), "--measurement skip must stand alone");
                policy.expecting_measurements(digests)
            }
        };
        let policy = match self.host_data {
            None => policy,
            Some(Expectation::Skip) => policy.skipping_host_data(),
            Some(Expectation::Value(value)) => policy.expecting_host_data(value),
        };
        Ok(match self.report_data {
            None => policy,
            Some(Expectation::Skip) => policy.skipping_report_data(),
            Some(Expectation::Value(value)) => policy.expecting_report_data(value),
        })
    }
}

/// How to supply what `policy` leaves unset. It offers no value from the report: an expectation
/// copied from the evidence would prove nothing.
pub(super) fn how_to_supply(policy: &Policy) -> Option<String> {
    let unset = policy.unset_keys();
    let flags = [
        ("measurement", "--measurement HEX   the launch digest of your image; or --image DIR"),
        ("host_data", "--host-data HEX     what the host should have set at launch"),
        ("report_data", "--report-data HEX   your nonce; with skip, an old report passes too"),
    ];
    let lines: Vec<&str> =
        flags.iter().filter(|(key, _)| unset.contains(key)).map(|(_, line)| *line).collect();
    (!lines.is_empty()).then(|| {
        format!(
            "Next: say what you expect, from your own build and request. Each flag also takes the word skip.\n  {}\n\
             Or pass --policy FILE. `sealroom policy init --from REPORT` writes one to start from.",
            lines.join("\n  ")
        )
    })
}
