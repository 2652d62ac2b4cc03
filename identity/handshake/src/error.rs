//! How a handshake fails.

use std::io;

use sealroom_util::Printable;

use crate::DEADLINE;

/// Why there is no connection. `E` is the error of the caller's own check.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HandshakeError<E> {
    /// This side did not accept the peer.
    #[error("{0}")]
    Rejected(E),
    /// The peer did not accept this side, for the given reason. An initiator gets this only from a
    /// responder that it has accepted. For a responder, the sender is unauthenticated.
    #[error("the peer refused: {}", Printable(.0))]
    Refused(String),
    /// This side could not make its own proof.
    #[error("cannot make a proof: {0}")]
    Prover(io::Error),
    /// The connection broke, or the peer does not speak this protocol.
    #[error("the handshake broke off: {0}")]
    Connection(io::Error),
    /// The peer was too slow.
    #[error("the peer did not finish the handshake within {} s", DEADLINE.as_secs())]
    Deadline,
}

impl<E> From<io::Error> for HandshakeError<E> {
    fn from(error: io::Error) -> Self {
        Self::Connection(error)
    }
}

/// The outcome of a check that does not accept the peer.
///
/// A rejected peer is unauthenticated, so the `From` conversion does not tell it the cause.
#[derive(Debug)]
pub struct Rejection<E> {
    pub(crate) cause: E,
    pub(crate) reason_for_peer: Option<String>,
}

impl<E> Rejection<E> {
    /// Rejects for `cause`, and sends `reason_for_peer` to the peer.
    pub fn telling(cause: E, reason_for_peer: impl Into<String>) -> Self {
        Self { cause, reason_for_peer: Some(reason_for_peer.into()) }
    }

    /// Closes the connection without a verdict, because the check could not be made. The peer may
    /// try again.
    pub fn undecided(cause: E) -> Self {
        Self { cause, reason_for_peer: None }
    }
}

impl<E> From<E> for Rejection<E> {
    fn from(cause: E) -> Self {
        Self::telling(cause, "the proof was not accepted")
    }
}
