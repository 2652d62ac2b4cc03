//! Errors, on their way to the exceptions of `sealroom.errors`.

use std::fmt::Display;

use pyo3::prelude::*;
use sealroom_sdk::ErrorKind;
use serde_json::json;

use crate::values::Json;

pub(crate) struct Failure {
    pub(crate) kind: &'static str,
    pub(crate) message: String,
    pub(crate) checks: serde_json::Value,
}

impl Failure {
    pub(crate) fn new(kind: &'static str, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), checks: json!([]) }
    }

    pub(crate) fn input(message: impl Display) -> Self {
        Self::new("input", message)
    }

    pub(crate) fn unavailable(message: impl Display) -> Self {
        Self::new("unavailable", message)
    }
}

impl From<sealroom_sdk::Error> for Failure {
    fn from(error: sealroom_sdk::Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::Input => "input",
            ErrorKind::Unavailable(_) => "unavailable",
            ErrorKind::NotFound => "not_found",
            ErrorKind::Conflict => "conflict",
            ErrorKind::Denied => "denied",
            ErrorKind::Attestation => "attestation",
            _ => "other",
        };
        Self { checks: json!(error.failed_checks()), ..Self::new(kind, error) }
    }
}

impl From<Failure> for PyErr {
    fn from(Failure { kind, message, checks }: Failure) -> Self {
        let exception = |py: Python<'_>| {
            Ok(Self::from_value(
                py.import("sealroom.errors")?
                    .call_method1("_from_native", (kind, message, Json(checks)))?,
            ))
        };
        Python::attach(exception).unwrap_or_else(|error| error)
    }
}
