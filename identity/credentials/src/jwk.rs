//! Public JSON Web Keys: ours, and those that other SPIFFE issuers use.

use aws_lc_rs::signature::{self, ParsedPublicKey, RsaPublicKeyComponents, UnparsedPublicKey};
use sealroom_identity::PublicKey;
use sealroom_util::Sha256Digest;
use serde_json::{Value, json};

use crate::jws::{self, Token};
use crate::refusal::signed;
use crate::{Cause, Refusal};

/// Only the members that a thumbprint covers.
pub(crate) fn of(key: &PublicKey) -> Value {
    let (x, y) = key.coordinates();
    json!({ "crv": "P-384", "kty": "EC", "x": jws::encode(x), "y": jws::encode(y) })
}

/// RFC 7638, for a key whose members are the required ones in their order.
pub(crate) fn thumbprint(jwk: &Value) -> String {
    jws::encode(Sha256Digest::of(jwk.to_string().as_bytes()).as_bytes())
}

pub(crate) fn require_usable(jwk: &Value) -> Result<(), Refusal> {
    let bytes = |name| jws::decode(jwk[name].as_str().unwrap_or_default()).unwrap_or_default();
    let on_curve = |algorithm: &'static signature::EcdsaVerificationAlgorithm| {
        ParsedPublicKey::new(algorithm, [vec![4], bytes("x"), bytes("y")].concat()).is_ok()
    };
    let usable = match (jwk["kty"].as_str(), jwk["crv"].as_str()) {
        (Some("EC"), Some("P-256")) => on_curve(&signature::ECDSA_P256_SHA256_FIXED),
        (Some("EC"), Some("P-384")) => on_curve(&signature::ECDSA_P384_SHA384_FIXED),
        (Some("EC"), Some("P-521")) => on_curve(&signature::ECDSA_P521_SHA512_FIXED),
        (Some("RSA"), _) => (256..=1024).contains(&bytes("n").len()) && !bytes("e").is_empty(),
        _ => false,
    };
    usable.then_some(()).ok_or_else(|| Cause::Malformed.refusal("an RSA or NIST-curve key", jwk))
}

/// Checks `token` under one of the algorithms that a JWT SVID may have.
pub(crate) fn verify(jwk: &Value, token: &Token) -> Result<(), Refusal> {
    let Token { header, signed_bytes, signature, .. } = token;
    let text = |name| jwk[name].as_str().unwrap_or_default();
    let ecdsa = |algorithm: &'static signature::EcdsaVerificationAlgorithm| {
        let point = [vec![4], jws::decode(text("x"))?, jws::decode(text("y"))?].concat();
        signed(UnparsedPublicKey::new(algorithm, point).verify(signed_bytes, signature).is_ok())
    };
    let rsa = |parameters| {
        let key = RsaPublicKeyComponents { n: jws::decode(text("n"))?, e: jws::decode(text("e"))? };
        signed(key.verify(parameters, signed_bytes, signature).is_ok())
    };
    match (text("kty"), text("crv"), header.alg.as_str()) {
        ("EC", "P-256", "ES256") => ecdsa(&signature::ECDSA_P256_SHA256_FIXED),
        ("EC", "P-384", "ES384") => ecdsa(&signature::ECDSA_P384_SHA384_FIXED),
        ("EC", "P-521", "ES512") => ecdsa(&signature::ECDSA_P521_SHA512_FIXED),
        ("RSA", _, "RS256") => rsa(&signature::RSA_PKCS1_2048_8192_SHA256),
        ("RSA", _, "RS384") => rsa(&signature::RSA_PKCS1_2048_8192_SHA384),
        ("RSA", _, "RS512") => rsa(&signature::RSA_PKCS1_2048_8192_SHA512),
        ("RSA", _, "PS256") => rsa(&signature::RSA_PSS_2048_8192_SHA256),
        ("RSA", _, "PS384") => rsa(&signature::RSA_PSS_2048_8192_SHA384),
        ("RSA", _, "PS512") => rsa(&signature::RSA_PSS_2048_8192_SHA512),
        (kind, curve, algorithm) => {
            let expected = format_args!("an algorithm of the trusted {kind} {curve} key");
            Err(Cause::Algorithm.refusal(expected, algorithm))
        }
    }
}
