//! Values that cross between Python and Rust.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use pyo3::prelude::*;
use serde::Serialize;

use crate::failure::Failure;

/// A JSON value, which reaches Python as dictionaries and lists.
pub(crate) struct Json(pub(crate) serde_json::Value);

impl Json {
    pub(crate) fn of(record: impl Serialize) -> Self {
        Self(serde_json::json!(record))
    }
}

impl<'py> IntoPyObject<'py> for Json {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        Ok(pythonize::pythonize(py, &self.0)?)
    }
}

/// `what` is the argument's name in Python.
pub(crate) fn parse<T: FromStr<Err: Display>>(what: &str, text: &str) -> Result<T, Failure> {
    text.parse().map_err(|error| Failure::input(format_args!("{what}: {error}")))
}

pub(crate) fn duration(seconds: f64) -> Result<Duration, Failure> {
    let duration = Duration::try_from_secs_f64(seconds).ok().filter(|it| !it.is_zero());
    duration.ok_or_else(|| {
        Failure::input(format_args!("timeout: expected seconds above 0, found {seconds}"))
    })
}
