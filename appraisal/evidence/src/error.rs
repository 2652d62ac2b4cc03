//! Why a file could not be read, and what it looked like.

use std::fmt;

use sealroom_appraisal::{EndorsementError, Report, ReportError};
use sealroom_util::Printable;

use crate::{Layer, MAX_BYTES, MAX_DEPTH};

/// A [`Cause`], and the layers that lay around it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Error {
    /// What is wrong.
    pub cause: Cause,
    /// What was unwrapped on the way, from the inside out.
    pub layers: Vec<Layer>,
}

/// What is wrong with a file's innermost content.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// The content does not look like evidence.
    #[error("expected {expected}, found {found}")]
    Unrecognised {
        /// What the caller wanted.
        expected: &'static str,
        /// What the bytes look like.
        found: String,
    },
    /// The file exceeds the limit.
    #[error("larger than the limit of {MAX_BYTES} bytes")]
    TooLarge,
    /// The unpacked content exceeds the limit.
    #[error("unpacks to more than the limit of {MAX_BYTES} bytes")]
    UnpacksTooLarge,
    /// The file has too many layers of encoding.
    #[error("has more than the limit of {MAX_DEPTH} layers of encoding")]
    TooDeep,
    /// An encoding is broken.
    #[error("looks like {layer}, but is damaged: {}", Printable(.fault))]
    Damaged {
        /// The encoding.
        layer: Layer,
        /// How it is broken.
        fault: String,
    },
    /// A report ends early.
    #[error("looks like a truncated report: expected {len} bytes, found {0}", len = Report::LEN)]
    Truncated(usize),
    /// A certificate or a CRL ends early.
    #[error("looks like a truncated certificate or CRL: expected {expected} bytes, found {actual}")]
    TruncatedDer {
        /// Bytes that it declares.
        expected: usize,
        /// Bytes given.
        actual: usize,
    },
    /// Something unknown follows a report.
    #[error("expected a report of {len} bytes and at most a certificate table, found {0} other bytes after it", len = Report::LEN)]
    Trailing(usize),
    /// The report is of an unknown version or product.
    #[error(transparent)]
    Report(#[from] ReportError),
    /// Azure's wrapper is broken, or of an unknown kind.
    #[error("Azure's HCL wrapper {0}")]
    Azure(String),
    /// A certificate, a CRL or a table is broken.
    #[error(transparent)]
    Endorsement(#[from] EndorsementError),
    /// A document holds more than one report.
    #[error("expected one report, found several")]
    SeveralReports,
    /// A report was wanted.
    #[error("expected an SEV-SNP report, found a certificate or a CRL")]
    OnlyEndorsements,
    /// A certificate was wanted.
    #[error("expected a certificate or a CRL, found an SEV-SNP report")]
    OnlyReport,
}

impl Cause {
    pub(crate) fn unrecognised(found: impl Into<String>) -> Self {
        Self::Unrecognised { expected: "a report, a certificate or a CRL", found: found.into() }
    }

    pub(crate) fn damaged(layer: Layer, fault: impl fmt::Display) -> Self {
        Self::Damaged { layer, fault: fault.to_string() }
    }
}

impl Error {
    /// Whether the file looks like something else, as opposed to damaged evidence.
    pub fn is_other_kind_of_file(&self) -> bool {
        matches!(self.cause, Cause::Unrecognised { .. } | Cause::TooLarge) && self.layers.is_empty()
    }

    pub(crate) fn within(mut self, layer: Layer) -> Self {
        self.layers.push(layer);
        self
    }

    pub(crate) fn expecting(mut self, wanted: &'static str) -> Self {
        if let Cause::Unrecognised { expected, .. } = &mut self.cause {
            *expected = wanted;
        }
        self
    }
}

impl<C: Into<Cause>> From<C> for Error {
    fn from(cause: C) -> Self {
        Self { cause: cause.into(), layers: Vec::new() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.layers.iter().rev().try_for_each(|layer| write!(f, "inside {layer}: "))?;
        self.cause.fmt(f)
    }
}

impl std::error::Error for Error {}
