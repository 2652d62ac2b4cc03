//! Why a token, credential or document is rejected.

use std::fmt::{self, Display};

use sealroom_util::Printable;
use serde::Serialize;

const MAX_SHOWN_CHARS: usize = 300;

/// The check that failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// The document exceeds [`crate::MAX_BYTES`].
    Size,
    /// Its JSON is nested too deeply.
    Depth,
    /// A JSON object names a key twice, so two readers could see two meanings.
    DuplicateKey,
    /// The document cannot be parsed.
    Malformed,
    /// The document is unsigned, or its algorithm is not that of the trusted key.
    Algorithm,
    /// The document has a header that is not allowed, such as a key of its own choosing.
    Header,
    /// The document is of another kind.
    Type,
    /// Its JSON-LD contexts are not ours.
    Context,
    /// Its issuer is not of a trusted domain.
    Issuer,
    /// The document names a key that its signer does not have.
    Key,
    /// The document was changed after signing.
    Signature,
    /// The credential is presented by someone other than its subject.
    Holder,
    /// The document has expired, or is not valid yet.
    Validity,
    /// The document is meant for someone else.
    Audience,
    /// The presentation answers another challenge.
    Challenge,
    /// Its subject is not among the allowed peers, or runs another image than is allowed.
    Peer,
    /// The signature was used before.
    Replay,
    /// Its issuer has revoked the credential.
    Revoked,
    /// There is no usable status list, so revocation cannot be checked.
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

    /// Refuses for this cause unless the two values are equal.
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
