//! Errors, on their way to the exceptions of `sealroom.errors`.

use std::fmt::Display;

use pyo3::import_exception;
use pyo3::prelude::*;
use sealroom_sdk::{ErrorKind, FileFault};
use serde_json::json;

use crate::values::Json;

// None of these has an `__init__`, which would run Python code.
import_exception!(sealroom.errors, SandboxException);
import_exception!(sealroom.errors, InvalidArgumentException);
import_exception!(sealroom.errors, UnavailableException);
import_exception!(sealroom.errors, NotFoundException);
import_exception!(sealroom.errors, ConflictException);
import_exception!(sealroom.errors, AuthenticationException);
import_exception!(sealroom.errors, FileException);
import_exception!(sealroom.errors, FileNotFoundException);
import_exception!(sealroom.errors, FileExistsException);
import_exception!(sealroom.errors, FilePermissionException);
import_exception!(sealroom.errors, NotEnoughSpaceException);
import_exception!(sealroom.errors, IsADirectoryException);
import_exception!(sealroom.errors, NotADirectoryException);
import_exception!(sealroom.errors, _Refusal);

pub(crate) struct Failure {
    pub(crate) kind: &'static str,
    pub(crate) message: String,
    pub(crate) checks: serde_json::Value,
    pub(crate) cause: Option<Box<sealroom_sdk::Error>>,
}

impl Failure {
    pub(crate) fn new(kind: &'static str, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), checks: json!([]), cause: None }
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
        let message = error.to_string();
        let checks = json!(error.failed_checks());
        Self { kind, message, checks, cause: Some(Box::new(error)) }
    }
}

impl From<Failure> for PyErr {
    fn from(Failure { kind, message, checks, cause }: Failure) -> Self {
        if let Some(fault) = cause.and_then(|error| error.file_fault()) {
            return match fault {
                FileFault::NotFound => FileNotFoundException::new_err(message),
                FileFault::Exists => FileExistsException::new_err(message),
                FileFault::Denied => FilePermissionException::new_err(message),
                FileFault::NoSpace => NotEnoughSpaceException::new_err(message),
                FileFault::IsFolder => IsADirectoryException::new_err(message),
                FileFault::NotFolder => NotADirectoryException::new_err(message),
                _ => FileException::new_err(message),
            };
        }
        match kind {
            "input" => InvalidArgumentException::new_err(message),
            "unavailable" => UnavailableException::new_err(message),
            "not_found" => NotFoundException::new_err(message),
            "conflict" => ConflictException::new_err(message),
            "denied" => AuthenticationException::new_err(message),
            "attestation" => _Refusal::new_err((message, Json(checks))),
            _ => SandboxException::new_err(message),
        }
    }
}
