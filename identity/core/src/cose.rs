//! Signed documents: tagged COSE_Sign1 with ES384 (RFC 9052).
//!
//! The content type is signed, so that a document never passes for one of another kind.

use coset::iana::Algorithm;
use coset::{
    ContentType, CoseSign1, CoseSign1Builder, Header, HeaderBuilder, TaggedCborSerializable,
};
use sealroom_util::Sha256Digest;

use crate::{KeyError, PrivateKey, PublicKey};

const MAX_HEADER_BYTES: usize = 1024;
const TAGGED_ARRAY_OF_FOUR: [u8; 2] = [0xd2, 0x84];
const EMPTY_MAP: u8 = 0xa0;

/// Why a document is rejected.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CoseError {
    /// The document cannot be parsed.
    #[error("expected a tagged COSE_Sign1 with its payload")]
    Malformed,
    /// The document is of another kind or version.
    #[error("expected the content type {expected:?}, found {actual:?}")]
    ContentType {
        /// The type asked for.
        expected: String,
        /// The document's.
        actual: String,
    },
    /// The document has another algorithm, or a header that would not be checked.
    #[error("expected ES384, a key ID and a content type as the only headers, all protected")]
    Headers,
    /// The signing key is not among those trusted.
    #[error("it is signed by key {0}, which is not a trusted signer")]
    Signer(Sha256Digest),
    /// The document was changed after signing.
    #[error("its signature does not verify")]
    Signature,
    /// The document could not be signed.
    #[error(transparent)]
    Key(#[from] KeyError),
}

fn header(key_id: &[u8], content_type: &str) -> Header {
    let header = HeaderBuilder::new().algorithm(Algorithm::ES384).key_id(key_id.to_vec());
    header.content_type(content_type.to_owned()).build()
}

/// Signs `payload`.
pub fn sign(key: &PrivateKey, content_type: &str, payload: Vec<u8>) -> Result<Vec<u8>, CoseError> {
    CoseSign1Builder::new()
        .protected(header(key.public().id().as_bytes(), content_type))
        .payload(payload)
        .try_create_signature(&[], |message| key.sign_es384(message))?
        .build()
        .to_tagged_vec()
        .map_err(|_| CoseError::Malformed)
}

/// Reads a tagged COSE_Sign1 whose headers are all protected, and checks nothing else.
pub fn read(document: &[u8]) -> Result<CoseSign1, CoseError> {
    // The decoder builds a tree many times the size of what it reads, and coset follows the
    // counter-signatures in a header to any depth. So the shape is checked first.
    let (protected, rest) = document
        .strip_prefix(&TAGGED_ARRAY_OF_FOUR)
        .and_then(split_string)
        .ok_or(CoseError::Malformed)?;
    let rest = match rest {
        [EMPTY_MAP, rest @ ..] if protected.len() <= MAX_HEADER_BYTES => rest,
        [EMPTY_MAP..=0xbf, ..] => return Err(CoseError::Headers),
        _ => return Err(CoseError::Malformed),
    };
    match split_string(rest).and_then(|(_payload, rest)| split_string(rest)) {
        Some((_signature, [])) => {
            CoseSign1::from_tagged_slice(document).map_err(|_| CoseError::Malformed)
        }
        _ => Err(CoseError::Malformed),
    }
}

/// A CBOR byte string of definite length, and what follows it.
fn split_string(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = match bytes.split_first()? {
        (head @ 0x40..=0x57, rest) => (u64::from(head - 0x40), rest),
        (head @ 0x58..=0x5b, rest) => {
            let (digits, rest) = rest.split_at_checked(1 << (head - 0x58))?;
            (digits.iter().fold(0, |sum, digit| sum << 8 | u64::from(*digit)), rest)
        }
        _ => return None,
    };
    rest.split_at_checked(length.try_into().ok()?)
}

/// Returns the one of `signers` that signed `document`, and the payload.
pub fn verify<'a>(
    document: &[u8],
    content_type: &str,
    signers: &'a [PublicKey],
) -> Result<(&'a PublicKey, Vec<u8>), CoseError> {
    let signed = read(document)?;
    let protected = &signed.protected.header;
    if let Some(ContentType::Text(actual)) = &protected.content_type
        && actual != content_type
    {
        return Err(CoseError::ContentType {
            expected: content_type.to_owned(),
            actual: actual.chars().take(128).collect(),
        });
    }
    if *protected != header(&protected.key_id, content_type) {
        return Err(CoseError::Headers);
    }
    let key_id = Sha256Digest::try_from(&protected.key_id[..]).map_err(|_| CoseError::Headers)?;
    let signer =
        signers.iter().find(|signer| signer.id() == key_id).ok_or(CoseError::Signer(key_id))?;
    signed.verify_signature(&[], |signature, message| {
        signer.signed_es384(message, signature).then_some(()).ok_or(CoseError::Signature)
    })?;
    Ok((signer, signed.payload.ok_or(CoseError::Malformed)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_three_whole_strings_and_an_empty_map_reach_the_decoder() {
        let document =
            |parts: &[&[u8]]| read(&[&TAGGED_ARRAY_OF_FOUR[..], &parts.concat()].concat());
        let empty = &[0x40][..];
        let map = &[EMPTY_MAP][..];
        for payload in [&[0x41, 7][..], &[0x58, 1, 7], &[0x5b, 0, 0, 0, 0, 0, 0, 0, 1, 7]] {
            assert_eq!(document(&[empty, map, payload, empty]).unwrap().payload, Some(vec![7]));
        }
        // The decoder would take the first two: a payload that is detached, or in pieces.
        for payload in [&[0xf6][..], &[0x5f, 0x41, 7, 0xff], &[0x5b; 9], &[0x42, 7]] {
            assert_eq!(document(&[empty, map, payload, empty]), Err(CoseError::Malformed));
        }
        let long_header = [&[0x59, 4, 1][..], &[0; MAX_HEADER_BYTES + 1]].concat();
        assert_eq!(document(&[&long_header, map, empty, empty]), Err(CoseError::Headers));
        assert_eq!(document(&[empty, &[0xa1, 9, 0], empty, empty]), Err(CoseError::Headers));
    }
}
