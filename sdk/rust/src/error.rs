//! The SDK's error type.

use std::error::Error as _;
use std::fmt::{self, Display, Write};

use sealroom_util::Printable;
use tonic::{Code, Status};

use crate::Check;

const SHOWN_CONSOLE_LINES: usize = 8;

/// The other end of a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Party {
    /// The owner's verifier.
    Verifier,
    /// The host daemon.
    Host,
    /// The guest.
    Sandbox,
}

impl Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Verifier => "the verifier",
            Self::Host => "hostd",
            Self::Sandbox => "the sandbox",
        })
    }
}

/// The class of an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The configuration, an argument or a local file is at fault.
    Input,
    /// Whoever was reading the output has stopped.
    OutputClosed,
    /// A party cannot be reached, has stopped answering, or is too busy.
    Unavailable(Party),
    /// The thing asked for does not exist.
    NotFound,
    /// The resource exists already, or is in use.
    Conflict,
    /// This client may not do that.
    Denied,
    /// A guest's evidence was not accepted. [`Error::failed_checks`] says why.
    Attestation,
    /// The VM stopped before it attested.
    Boot,
    /// The caller cancelled the call.
    Cancelled,
    /// A party failed in another way.
    Failed(Party),
}

/// A failed call. Its text is safe to show on a terminal, whoever supplied it.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    failed_checks: Vec<Check>,
    console: Vec<String>,
}

impl Error {
    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The checks that a guest failed, each with its expected and actual value.
    pub fn failed_checks(&self) -> &[Check] {
        &self.failed_checks
    }

    /// For [`ErrorKind::Boot`], the last lines of the guest's console, as the host gave them.
    pub fn console(&self) -> &[String] {
        &self.console
    }

    pub(crate) fn boot(reason: &str, console: &str) -> Self {
        let message = format!("the guest stopped before it enrolled; hostd says: {reason}");
        let lines = console.lines().map(str::trim).filter(|line| !line.is_empty());
        let console: Vec<_> = lines.map(str::to_owned).collect();
        let shown = console[console.len().saturating_sub(SHOWN_CONSOLE_LINES)..].iter();
        let error = shown.fold(Self::new(ErrorKind::Boot, message), |error, line| {
            error.with_line(format!("console: {line}"))
        });
        Self { console, ..error }
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self {
            kind,
            message: Printable(&message.to_string()).to_string(),
            failed_checks: Vec::new(),
            console: Vec::new(),
        }
    }

    pub(crate) fn input(message: impl Display) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    pub(crate) fn lost(party: Party, cause: impl Display) -> Self {
        // rustls has a paragraph and a link for this, which HTTP/2 passes on as text.
        let cause = cause.to_string();
        let cause =
            if cause.contains("close_notify") { "it ended without warning" } else { &cause };
        Self::new(ErrorKind::Unavailable(party), format!("lost the connection to {party}: {cause}"))
    }

    pub(crate) fn malformed(party: Party, cause: impl Display) -> Self {
        Self::new(ErrorKind::Failed(party), format!("cannot read the answer of {party}: {cause}"))
    }

    /// Adds a line under the message.
    pub(crate) fn with_line(mut self, line: impl Display) -> Self {
        let _ = write!(self.message, "\n  {}", Printable(&line.to_string()));
        self
    }

    pub(crate) fn attestation(appraiser: &str, simulated: bool, failed_checks: Vec<Check>) -> Self {
        let evidence = if simulated { "simulated evidence" } else { "evidence" };
        let mut error = Self::new(
            ErrorKind::Attestation,
            format!("{appraiser} refused the guest's {evidence}"),
        );
        for Check { name, expected, actual, .. } in &failed_checks {
            error = error
                .with_line(name)
                .with_line(format!("  expected  {expected}"))
                .with_line(format!("  actual    {actual}"));
        }
        Self { failed_checks, ..error }
    }

    pub(crate) fn from_status(party: Party, status: &Status) -> Self {
        // A status from the peer has no source. One with a source was made locally, from a broken
        // connection.
        if let Some(mut cause) = status.source() {
            while let Some(deeper) = cause.source() {
                cause = deeper;
            }
            let ended = cause
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == std::io::ErrorKind::UnexpectedEof);
            return if ended {
                Self::lost(party, "it ended without warning")
            } else {
                Self::lost(party, cause)
            };
        }
        let kind = match status.code() {
            Code::InvalidArgument => ErrorKind::Input,
            Code::NotFound => ErrorKind::NotFound,
            Code::AlreadyExists => ErrorKind::Conflict,
            Code::PermissionDenied | Code::Unauthenticated => ErrorKind::Denied,
            Code::ResourceExhausted | Code::Unavailable => ErrorKind::Unavailable(party),
            _ => ErrorKind::Failed(party),
        };
        Self::new(kind, format!("{party} says: {}", status.message()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_code_decides_the_kind() {
        for (code, kind) in [
            (Code::InvalidArgument, ErrorKind::Input),
            (Code::NotFound, ErrorKind::NotFound),
            (Code::AlreadyExists, ErrorKind::Conflict),
            (Code::Unauthenticated, ErrorKind::Denied),
            (Code::ResourceExhausted, ErrorKind::Unavailable(Party::Host)),
            (Code::Internal, ErrorKind::Failed(Party::Host)),
        ] {
            assert_eq!(Error::from_status(Party::Host, &Status::new(code, "no")).kind(), kind);
        }
    }

    #[test]
    fn a_broken_connection_is_unavailable_whatever_its_code() {
        let status = Status::from_error(Box::new(std::io::Error::other("reset")));
        assert_eq!(
            Error::from_status(Party::Sandbox, &status).kind(),
            ErrorKind::Unavailable(Party::Sandbox)
        );
    }

    #[test]
    fn a_host_cannot_add_lines_or_terminal_controls() {
        let error = Error::from_status(Party::Host, &Status::internal("a\nb\x1b[2J"));
        assert!(!error.to_string().contains(['\n', '\x1b']));
    }

    #[test]
    fn a_boot_error_shows_the_end_of_the_console_and_keeps_all_of_it() {
        let console = Vec::from_iter((0..20).map(|number| format!("line {number}"))).join("\n\n");
        let error = Error::boot("exit", &console);
        assert_eq!(error.console().len(), 20);
        assert_eq!(error.to_string().lines().count(), 1 + SHOWN_CONSOLE_LINES);
        assert!(error.to_string().ends_with("line 19"));
    }
}
