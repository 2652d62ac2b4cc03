//! The bytes of a certificate or CRL that lie outside its signed body. No signature covers them,
//! and the X.509 parser accepts many variations of them.

use x509_parser::asn1_rs::{Any, BitString, FromDer, Sequence, Tag, ToDer};

use super::Signed;

pub(super) const FAULT: &str = "was changed outside its signed body";

/// Whether the item has its one canonical encoding. Anyone could make other encodings, and have
/// them cached and recorded in place of AMD's.
pub(super) fn is_plain(signed: &Signed) -> bool {
    plain(&signed.body, &signed.signature).as_ref() == Some(&signed.der)
}

/// The one DER form of `body` with its own algorithm and `signature`.
fn plain(body: &[u8], signature: &[u8]) -> Option<Vec<u8>> {
    let signature = BitString::new(0, signature).to_der_vec().ok()?;
    Sequence::new([body, algorithm(body)?, &signature].concat().into()).to_der_vec().ok()
}

/// In a certificate and in a CRL, the algorithm is the first sequence.
fn algorithm(body: &[u8]) -> Option<&[u8]> {
    let mut fields = Any::from_der(body).ok()?.1.data;
    loop {
        let (rest, field) = Any::from_der(fields).ok()?;
        if field.tag() == Tag::Sequence {
            return fields.strip_suffix(rest);
        }
        fields = rest;
    }
}
