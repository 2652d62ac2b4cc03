//! The COSE form: a tagged COSE_Sign1 around the credential's JSON.

use coset::cbor::Value as Cbor;
use coset::iana::Algorithm;
use coset::{CoseSign1Builder, Header, HeaderBuilder, TaggedCborSerializable};
use sealroom_identity::PrivateKey;
use sealroom_identity::cose::{self, CoseError};

use crate::jws::{self, Token};
use crate::{Cause, Refusal, SigningError, json};

/// The first byte of a tagged COSE_Sign1, which no text starts with.
pub(super) const TAG: u8 = 0xd2;
pub(super) const TYPE: &str = "application/vc+cose";
/// RFC 9596.
const TYPE_LABEL: i64 = 16;

fn header(key_id: &[u8]) -> Header {
    HeaderBuilder::new()
        .algorithm(Algorithm::ES384)
        .key_id(key_id.to_vec())
        .content_type("application/vc".to_owned())
        .value(TYPE_LABEL, Cbor::Text(TYPE.to_owned()))
        .build()
}

pub(crate) fn sign(
    key_id: &str,
    payload: Vec<u8>,
    key: &PrivateKey,
) -> Result<Vec<u8>, SigningError> {
    CoseSign1Builder::new()
        .protected(header(key_id.as_bytes()))
        .payload(payload)
        .try_create_signature(&[], |message| key.sign_es384(message))?
        .build()
        .to_tagged_vec()
        .map_err(|_| SigningError::Unexpected("a credential that encodes as CBOR"))
}

/// Once read, it is checked as a JWT is.
pub(super) fn read(bytes: &[u8]) -> Result<Token, Refusal> {
    let other_headers = || {
        let expected = "only the algorithm, key ID and types of a credential, all protected";
        Cause::Header.refusal(expected, "other headers")
    };
    let signed = cose::read(bytes).map_err(|error| match error {
        CoseError::Headers => other_headers(),
        _ => Cause::Malformed.refusal("a tagged COSE_Sign1", "something else"),
    })?;
    let protected = &signed.protected.header;
    let expected = header(&protected.key_id);
    if protected.alg != expected.alg {
        return Err(Cause::Algorithm.refusal("ES384", format_args!("{:?}", protected.alg)));
    }
    if *protected != expected {
        return Err(other_headers());
    }
    let kid = String::from_utf8_lossy(&protected.key_id).into_owned();
    Ok(Token {
        header: jws::Header { alg: "ES384".to_owned(), kid, typ: Some(TYPE.to_owned()) },
        payload: json::parse(signed.payload.as_deref().unwrap_or_default())?,
        signed_bytes: signed.tbs_data(&[]),
        signature: signed.signature,
    })
}
