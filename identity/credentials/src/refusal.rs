//! Why a token, credential or document is not believed.

use std::fmt::{self, Display};

use sealroom_util::Printable;
use serde::Serialize;

const MAX_SHOWN_CHARS: usize = 300;

/// The check that failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// It passes [`crate::MAX_BYTES`].
    Size,
    /// Its JSON is nested too deeply.
    Depth,
    /// A JSON object names a key twice, so two readers could see two meanings.
    DuplicateKey,
    /// It cannot be read.
    Malformed,
    /// It is unsigned, or its algorithm is not that of the trusted key.
    Algorithm,
    /// It has a header that is not allowed, such as a key of its own choosing.
    Header,
    /// It is a document of another kind.
    Type,
    /// Its JSON-LD contexts are not ours.
    Context,
    /// Its issuer is not of a trusted domain.
    Issuer,
    /// It names a key that its signer does not have.
    Key,
    /// It was changed after signing.
    Signature,
    /// It is presented by someone other than its subject.
    Holder,
    /// It has expired, or is not valid yet.
    Validity,
    /// It is meant for someone else.
    Audience,
    /// It answers another challenge.
    Challenge,
    /// Its subject is not among the allowed peers, or runs another image than is allowed.
    Peer,
    /// It was used before.
    Replay,
    /// Its issuer has revoked it.
    Revoked,
    /// There is no usable status list, so it may or may not be revoked.
    Status,
}

impl Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A failed check. It is safe to print.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{cause}: expected {}, found {}", Printable(.expected), Printable(.actual))]
#[non_exhaustive]
pub struct Refusal {
    /// The check.
    pub cause: Cause,
    /// What was wanted.
    pub expected: String,
    /// What was found.
    pub actual: String,
}

impl Cause {
    /// A refusal for this cause.
    pub fn refusal(self, expected: impl Display, actual: impl Display) -> Refusal {
        let cut = |text: String| text.chars().take(MAX_SHOWN_CHARS).collect();
        Refusal {
            cause: self,
            expected: cut(expected.to_string()),
            actual: cut(actual.to_string()),
        }
    }

    pub(crate) fn unless_equal<E, A>(self, expected: &E, actual: &A) -> Result<(), Refusal>
    where
        E: Display + ?Sized,
        A: Display + PartialEq<E> + ?Sized,
    {
        if actual == expected { Ok(()) } else { Err(self.refusal(expected, actual)) }
    }
}

pub(crate) fn bounded(bytes: &[u8]) -> Result<(), Refusal> {
    let limit = crate::MAX_BYTES;
    if bytes.len() > limit {
        return Err(Cause::Size.refusal(format_args!("at most {limit} bytes"), "more"));
    }
    Ok(())
}

pub(crate) fn signed(verifies: bool) -> Result<(), Refusal> {
    if verifies {
        return Ok(());
    }
    Err(Cause::Signature.refusal("a signature over this content", "one that does not verify"))
}
