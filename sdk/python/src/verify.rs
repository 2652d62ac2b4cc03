//! Verifying saved reports and job receipts.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use sealroom_appraisal::{Endorsements, Policy, Roots};
use sealroom_kds::Source;
use sealroom_offline::{ReceiptCheck, ReportAppraiser, read_roots};
use sealroom_sdk::TrustBundle;
use sealroom_util::Timestamp;

use crate::call::{Call, Runtime};
use crate::failure::Failure;
use crate::values::{Json, parse};

/// What a report must show. Files are passed as their bytes.
#[derive(FromPyObject)]
pub(crate) struct Expected {
    policy: Option<PyBackedBytes>,
    measurement: Vec<String>,
    host_data: Option<String>,
    report_data: Option<String>,
    trust: Option<PyBackedBytes>,
    certs: Vec<PyBackedBytes>,
    crls: Vec<PyBackedBytes>,
    at: Option<String>,
}

fn unreadable<E: Display>(what: &str) -> impl Fn(E) -> Failure {
    move |error| Failure::input(format_args!("{what}: {error}"))
}

/// `None` for the word skip.
fn unless_skipped<T: FromStr<Err: Display>>(what: &str, text: &str) -> Result<Option<T>, Failure> {
    (!text.eq_ignore_ascii_case("skip")).then(|| parse(what, text)).transpose()
}

impl Expected {
    pub(crate) fn policy(&self) -> Result<Policy, Failure> {
        let mut policy = self
            .policy
            .as_deref()
            .map(Policy::from_toml)
            .transpose()
            .map_err(unreadable("policy"))?
            .unwrap_or_default();
        policy = match self.measurement.as_slice() {
            [] => policy,
            [word] if word.eq_ignore_ascii_case("skip") => policy.skipping_measurement(),
            several => policy.expecting_measurements(
                several
                    .iter()
                    .map(|text| parse("measurement", text))
                    .collect::<Result<Vec<_>, _>>()?,
            ),
        };
        if let Some(text) = &self.host_data {
            policy = unless_skipped("host_data", text)?
                .into_iter()
                .fold(policy.skipping_host_data(), Policy::expecting_host_data);
        }
        if let Some(text) = &self.report_data {
            policy = unless_skipped("report_data", text)?
                .into_iter()
                .fold(policy.skipping_report_data(), Policy::expecting_report_data);
        }
        Ok(policy)
    }

    fn roots(&self) -> Result<Roots, Failure> {
        self.trust.as_deref().map_or(Ok(Roots::amd()), read_roots).map_err(unreadable("trust"))
    }

    pub(crate) fn endorsements(&self) -> Result<Endorsements, Failure> {
        let mut all = Endorsements::default();
        for (what, files) in [("certs", &self.certs), ("crls", &self.crls)] {
            for file in files {
                let found = sealroom_evidence::read_endorsements(file).map_err(unreadable(what))?;
                // Otherwise the wrong file would quietly skip the check that was asked for.
                if what == "crls" && found.crl_count() == 0 {
                    return Err(Failure::input("crls: expected a CRL, found only certificates"));
                }
                all.merge(&found).map_err(unreadable(what))?;
            }
        }
        Ok(all)
    }

    fn at(&self) -> Result<Option<Timestamp>, Failure> {
        self.at.as_deref().map(|text| parse("at", text)).transpose()
    }
}

fn on_thread(work: impl FnOnce() -> Result<Json, Failure> + Send + 'static) -> PyResult<Call> {
    Runtime::current()?.stream(|_| async {
        tokio::task::spawn_blocking(work).await.map_err(|error| Failure::new("other", error))?
    })
}

#[pyfunction]
pub(crate) fn verify(
    report: PyBackedBytes,
    expected: Expected,
    offline: bool,
    mirror: Option<&str>,
) -> PyResult<Call> {
    let source =
        Source::chosen(offline, mirror.map(|text| parse("SEALROOM_KDS_URL", text)).transpose()?);
    on_thread(move || {
        let at = expected.at()?.unwrap_or_else(Timestamp::now);
        let appraiser = ReportAppraiser::new(
            expected.roots()?,
            expected.policy()?,
            expected.endorsements()?,
            source,
            at,
        );
        let appraised = appraiser
            .appraise(sealroom_evidence::read_report(&report).map_err(unreadable("report"))?)
            .map_err(Failure::input)?;
        let mut verdict = appraised.to_json();
        verdict["warnings"] = appraised.warnings.into();
        Ok(Json(verdict))
    })
}

#[pyfunction]
pub(crate) fn verify_receipt(
    receipt: PyBackedBytes,
    expected: Expected,
    input: Option<PathBuf>,
    output: Option<PathBuf>,
    allow_unlocked: bool,
    allow_failure: bool,
) -> PyResult<Call> {
    on_thread(move || {
        let mut check = ReceiptCheck::default();
        check.policy = expected.policy()?;
        check.endorsements = expected.endorsements()?;
        check.at = expected.at()?;
        check.input = input;
        check.output = output;
        check.allow_unlocked = allow_unlocked;
        check.allow_failure = allow_failure;
        if let Some(bytes) = &expected.trust {
            let certificates =
                sealroom_evidence::read_endorsements(bytes).map_err(unreadable("trust"))?.to_der();
            check.trust = Some(
                TrustBundle::from_certificates(certificates)
                    .ok_or_else(|| Failure::input("trust: expected a trust.pem"))?,
            );
        }
        Ok(Json(check.check(&receipt).map_err(Failure::input)?.to_json()))
    })
}
