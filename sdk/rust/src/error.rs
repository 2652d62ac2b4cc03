//! The SDK's error type.

use std::error::Error as _;
use std::fmt::{self, Display, Write};
use std::io;

use sealroom_proto::v1;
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

/// A kind of thing that the verifier keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resource {
    /// A workload.
    Workload,
    /// A sandbox.
    Sandbox,
    /// A workspace: a saved, encrypted copy of `/workspace`.
    Workspace,
}

/// Why a call failed on a file in a sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileFault {
    /// It does not exist.
    NotFound,
    /// It exists already.
    Exists,
    /// Its mode, a read-only file system, a locked sandbox or the workload's rules forbid the call.
    Denied,
    /// The file system is full.
    NoSpace,
    /// It is a folder, and the call needs a file.
    IsFolder,
    /// It, or a part of its path, is not a folder.
    NotFolder,
    /// The message says.
    Other,
}

/// A failed call. Its text is safe to show on a terminal, whoever supplied it.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    said_by: Option<Party>,
    missing: Option<Resource>,
    file_fault: Option<FileFault>,
    failed_checks: Vec<Check>,
    console: Vec<String>,
}

impl Error {
    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The party that answered the call with this error. The first line of the text is then that
    /// party's own message. `None` if the SDK itself found the fault.
    pub fn said_by(&self) -> Option<Party> {
        self.said_by
    }

    /// For [`ErrorKind::NotFound`], what the verifier says that it does not have.
    pub fn missing(&self) -> Option<Resource> {
        self.missing
    }

    /// What went wrong with the file, if this is about a file in a sandbox.
    pub fn file_fault(&self) -> Option<FileFault> {
        self.file_fault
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
        let message = format!("the guest stopped before it attested; hostd says: {reason}");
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
            said_by: None,
            missing: None,
            file_fault: None,
            failed_checks: Vec::new(),
            console: Vec::new(),
        }
    }

    pub(crate) fn input(message: impl Display) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    pub(crate) fn lost(party: Party, cause: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable(party), format!("lost the connection to {party}: {cause}"))
    }

    /// Like [`Self::lost`], for a connection that failed with `error`. rustls's message for an
    /// unexpected EOF is long and has a URL, so that case does not show `cause`.
    pub(crate) fn broken(
        party: Party,
        error: &(dyn std::error::Error + 'static),
        cause: impl Display,
    ) -> Self {
        if is_abrupt_end(error) {
            Self::lost(party, "it ended without warning")
        } else {
            Self::lost(party, cause)
        }
    }

    pub(crate) fn said(party: Party, kind: ErrorKind, message: &str) -> Self {
        Self { said_by: Some(party), ..Self::new(kind, format!("{party} says: {message}")) }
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
            return Self::broken(party, status, cause);
        }
        let kind = match status.code() {
            Code::InvalidArgument => ErrorKind::Input,
            Code::NotFound => ErrorKind::NotFound,
            Code::AlreadyExists => ErrorKind::Conflict,
            Code::PermissionDenied | Code::Unauthenticated => ErrorKind::Denied,
            Code::ResourceExhausted | Code::Unavailable => ErrorKind::Unavailable(party),
            _ => ErrorKind::Failed(party),
        };
        // Only the verifier is believed on what exists.
        let missing = match v1::Resource::missing_in(status).filter(|_| party == Party::Verifier) {
            Some(v1::Resource::Workload) => Some(Resource::Workload),
            Some(v1::Resource::Sandbox) => Some(Resource::Sandbox),
            Some(v1::Resource::Workspace) => Some(Resource::Workspace),
            Some(v1::Resource::Unspecified) | None => None,
        };
        let file_fault = v1::FileFault::found_in(status).filter(|_| party == Party::Sandbox);
        let file_fault = file_fault.map(|fault| match fault {
            v1::FileFault::NotFound => FileFault::NotFound,
            v1::FileFault::Exists => FileFault::Exists,
            v1::FileFault::Denied => FileFault::Denied,
            v1::FileFault::NoSpace => FileFault::NoSpace,
            v1::FileFault::IsFolder => FileFault::IsFolder,
            v1::FileFault::NotFolder => FileFault::NotFolder,
            v1::FileFault::Other => FileFault::Other,
        });
        Self { missing, file_fault, ..Self::said(party, kind, status.message()) }
    }
}

/// Whether `error` comes from a connection that its peer closed without notice.
fn is_abrupt_end(error: &(dyn std::error::Error + 'static)) -> bool {
    // Neither an HTTP/2 error nor an I/O error gives the error that it wraps as its source.
    let wrapped = error.downcast_ref::<h2::Error>().and_then(h2::Error::get_io);
    match wrapped.or_else(|| error.downcast_ref::<io::Error>()) {
        Some(error) => {
            error.kind() == io::ErrorKind::UnexpectedEof
                || error.get_ref().is_some_and(|inner| is_abrupt_end(inner))
        }
        None => error.source().is_some_and(is_abrupt_end),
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
    fn only_the_verifiers_typed_detail_says_what_is_missing() {
        let typed = v1::Resource::Workspace.not_found("gone".to_owned());
        let error = Error::from_status(Party::Verifier, &typed);
        assert_eq!(error.kind(), ErrorKind::NotFound);
        assert_eq!(error.said_by(), Some(Party::Verifier));
        assert_eq!(error.missing(), Some(Resource::Workspace));
        assert_eq!(Error::from_status(Party::Host, &typed).missing(), None);
        let untyped = Status::not_found("there is no workspace");
        assert_eq!(Error::from_status(Party::Verifier, &untyped).missing(), None);
    }

    #[test]
    fn only_a_sandboxs_typed_detail_makes_a_file_fault() {
        let fault = |party, status: &Status| Error::from_status(party, status).file_fault();
        let typed = v1::FileFault::Other.status("loop".to_owned());
        assert_eq!(fault(Party::Sandbox, &typed), Some(FileFault::Other));
        assert_eq!(fault(Party::Host, &typed), None);
        assert_eq!(fault(Party::Sandbox, &Status::not_found("no such command")), None);
    }

    #[test]
    fn an_abrupt_end_is_found_by_its_kind_at_any_depth() {
        let nested = |kind| {
            let cause = io::Error::new(kind, "close_notify");
            io::Error::other(Status::from_error(Box::new(cause)))
        };
        assert!(is_abrupt_end(&nested(io::ErrorKind::UnexpectedEof)));
        assert!(!is_abrupt_end(&nested(io::ErrorKind::ConnectionReset)));
    }

    #[tokio::test]
    async fn an_abrupt_end_is_found_inside_an_http2_error() {
        let (own, peer) = tokio::io::duplex(1024);
        let failing = tokio_util::io::StreamReader::new(tokio_stream::once(Err::<&[u8], _>(
            io::Error::from(io::ErrorKind::UnexpectedEof),
        )));
        let handshake = h2::client::handshake(tokio::io::join(failing, own));
        let (_sender, connection) = handshake.await.unwrap();
        assert!(is_abrupt_end(&connection.await.unwrap_err()));
        drop(peer);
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
