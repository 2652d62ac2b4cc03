//! Why an operation did not happen.

use std::fmt::Display;

use sealroom_proto::v1::Resource;
use tonic::Status;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("there is no workload {0}")]
    NoWorkload(String),
    #[error("there is no sandbox {0}")]
    NoSandbox(String),
    #[error("there is no workspace {0}")]
    NoWorkspace(String),
    /// Anything else that does not exist.
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    /// A client may not do this.
    #[error("{0}")]
    Denied(String),
    /// A guest must stop. The guest receives this text, so it must not reveal the values that the
    /// policy expects.
    #[error("{0}")]
    GuestRefused(String),
    #[error("the connection's evidence is too old; attest again")]
    Stale,
    /// A rate limit was exceeded.
    #[error("{0}")]
    Busy(String),
    /// Another party's service did not answer.
    #[error("{0}")]
    Unavailable(String),
    /// An internal failure, not a refusal. The cause goes to the verifier's standard error, and not
    /// to the caller.
    #[error("{0}")]
    Internal(String),
}

impl Error {
    pub(crate) fn internal(cause: impl Display) -> Self {
        Self::Internal(cause.to_string())
    }
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        Self::Internal(format!("{error:#}"))
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Internal(format!("stored record: {error}"))
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::Invalid(_) => Self::invalid_argument(message),
            Error::NoWorkload(_) => Resource::Workload.not_found(message),
            Error::NoSandbox(_) => Resource::Sandbox.not_found(message),
            Error::NoWorkspace(_) => Resource::Workspace.not_found(message),
            Error::NotFound(_) => Self::not_found(message),
            Error::Conflict(_) => Self::already_exists(message),
            Error::Denied(_) | Error::GuestRefused(_) => Self::permission_denied(message),
            Error::Unavailable(_) => Self::unavailable(message),
            Error::Busy(_) => Self::resource_exhausted(message),
            Error::Stale => Self::unauthenticated(message),
            Error::Internal(_) => {
                tracing::error!(cause = message, "an operation failed");
                Self::internal("the verifier failed; its log has the cause")
            }
        }
    }
}
