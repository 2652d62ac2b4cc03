//! ECDSA P-384 keys, the only kind in a trust domain.

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock, OnceLock};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{
    ECDSA_P384_SHA384_ASN1, ECDSA_P384_SHA384_ASN1_SIGNING, ECDSA_P384_SHA384_FIXED,
    ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair, KeyPair, ParsedPublicKey, UnparsedPublicKey,
};
use rustls::crypto::aws_lc_rs::sign::any_ecdsa_type;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::SigningKey;
use sealroom_util::{Sha256Digest, SignatureCache, hex_bytes, serde_as_text};
use zeroize::Zeroizing;

/// The DER before the point in every SubjectPublicKeyInfo of an uncompressed P-384 key (RFC 5480).
const SPKI_PREFIX: [u8; 23] = [
    0x30, 0x76, 0x30, 0x10, 0x06, 0x07, 0x2a, 0x86, 0x48, 0xce, 0x3d, 0x02, 0x01, 0x06, 0x05, 0x2b,
    0x81, 0x04, 0x00, 0x22, 0x03, 0x62, 0x00,
];
const SPKI_LEN: usize = 120;
const COORDINATE_LEN: usize = 48;
const UNCOMPRESSED: u8 = 4;

/// A key could not be read, made or used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The bytes are not a P-384 public key.
    #[error("expected an uncompressed P-384 public key as a SubjectPublicKeyInfo")]
    Public,
    /// The bytes are not a P-384 private key.
    #[error("expected a P-384 private key in PKCS#8")]
    Private,
    /// The message to sign is of another kind than the caller may ask for.
    #[error("expected the CertificateVerify of a TLS 1.3 handshake")]
    NotTls,
    /// The cryptographic library failed.
    #[error("the cryptographic library could not make a key or a signature")]
    Library,
}

/// A public key. Its text form is the hex of its SubjectPublicKeyInfo.
#[derive(Clone, PartialEq, Eq)]
pub struct PublicKey([u8; SPKI_LEN]);

impl PublicKey {
    /// Reads a SubjectPublicKeyInfo. Each key has one accepted encoding, so equal keys compare equal.
    pub fn from_der(der: &[u8]) -> Result<Self, KeyError> {
        let key = Self(der.try_into().map_err(|_| KeyError::Public)?);
        if !der.starts_with(&SPKI_PREFIX) || key.point()[0] != UNCOMPRESSED {
            return Err(KeyError::Public);
        }
        ParsedPublicKey::new(&ECDSA_P384_SHA384_ASN1, key.point()).map_err(|_| KeyError::Public)?;
        Ok(key)
    }

    /// The SubjectPublicKeyInfo.
    pub fn as_der(&self) -> &[u8] {
        &self.0
    }

    /// The SHA-256 of the SubjectPublicKeyInfo, by which documents name their signer.
    pub fn id(&self) -> Sha256Digest {
        Sha256Digest::of(&self.0)
    }

    /// The affine coordinates, x then y.
    pub fn coordinates(&self) -> (&[u8], &[u8]) {
        self.point()[1..].split_at(COORDINATE_LEN)
    }

    /// Whether `signature`, in the form of JOSE and COSE, is this key's over `message`.
    pub fn signed_es384(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ECDSA_P384_SHA384_FIXED, self.point())
            .verify(message, signature)
            .is_ok()
    }

    /// Like [`Self::signed_es384`], for a document that is shown again and again, such as a
    /// credential. This process verifies the same bytes once.
    pub fn signed_es384_cached(&self, message: &[u8], signature: &[u8]) -> bool {
        static CACHE: LazyLock<SignatureCache> = LazyLock::new(SignatureCache::default);
        CACHE.check(self.id(), digest(message, signature), || self.signed_es384(message, signature))
    }

    /// The same for [`Self::signed`]. Each form of signature has its own cache.
    pub(crate) fn signed_cached(&self, message: &[u8], signature: &[u8]) -> bool {
        static CACHE: LazyLock<SignatureCache> = LazyLock::new(SignatureCache::default);
        CACHE.check(self.id(), digest(message, signature), || self.signed(message, signature))
    }

    pub(crate) fn point(&self) -> &[u8] {
        &self.0[SPKI_PREFIX.len()..]
    }

    pub(crate) fn signed(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ECDSA_P384_SHA384_ASN1, self.point())
            .verify(message, signature)
            .is_ok()
    }
}

/// The inner digest has a fixed length, so no byte can move between the two.
fn digest(message: &[u8], signature: &[u8]) -> Sha256Digest {
    Sha256Digest::of(&[Sha256Digest::of(message).as_bytes(), signature].concat())
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for PublicKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        Self::from_der(&hex_bytes::decode::<SPKI_LEN>(text).map_err(|_| KeyError::Public)?)
    }
}

serde_as_text!(PublicKey);

/// A private key. It cannot be printed, and is wiped when its last clone is dropped.
#[derive(Clone)]
pub struct PrivateKey {
    pair: Arc<EcdsaKeyPair>,
    /// The same key, for the signature format of COSE and JOSE.
    fixed: Arc<OnceLock<Result<EcdsaKeyPair, KeyError>>>,
    /// The same key for rustls, which would otherwise parse it again for each connection.
    tls: Arc<OnceLock<Result<Arc<dyn SigningKey>, KeyError>>>,
    public: PublicKey,
}

impl PrivateKey {
    /// Makes a new key.
    pub fn generate() -> Result<Self, KeyError> {
        EcdsaKeyPair::generate(&ECDSA_P384_SHA384_ASN1_SIGNING)
            .map_err(|_| KeyError::Library)
            .and_then(Self::new)
    }

    /// Reads PKCS#8.
    pub fn from_pkcs8(der: &[u8]) -> Result<Self, KeyError> {
        EcdsaKeyPair::from_pkcs8(&ECDSA_P384_SHA384_ASN1_SIGNING, der)
            .map_err(|_| KeyError::Private)
            .and_then(Self::new)
    }

    fn new(pair: EcdsaKeyPair) -> Result<Self, KeyError> {
        let public = PublicKey::from_der(&[&SPKI_PREFIX, pair.public_key().as_ref()].concat())?;
        Ok(Self { pair: Arc::new(pair), fixed: Arc::default(), tls: Arc::default(), public })
    }

    /// The public half.
    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    /// Exports the key unencrypted. Every call site deserves a security review.
    pub fn to_pkcs8(&self) -> Result<Zeroizing<Vec<u8>>, KeyError> {
        let document = self.pair.to_pkcs8v1().map_err(|_| KeyError::Library)?;
        Ok(Zeroizing::new(document.as_ref().to_vec()))
    }

    /// Signs in the form of JOSE and COSE.
    pub fn sign_es384(&self, message: &[u8]) -> Result<Vec<u8>, KeyError> {
        let pair = self.fixed.get_or_init(|| {
            EcdsaKeyPair::from_pkcs8(&ECDSA_P384_SHA384_FIXED_SIGNING, &self.to_pkcs8()?)
                .map_err(|_| KeyError::Library)
        });
        sign_with(pair.as_ref().map_err(Clone::clone)?, message)
    }

    /// Signs the CertificateVerify of a TLS 1.3 handshake (RFC 8446, 4.4.3), and no other message.
    pub fn sign_tls_handshake(&self, message: &[u8]) -> Result<Vec<u8>, KeyError> {
        let contexts = ["client", "server"].map(|it| format!("TLS 1.3, {it} CertificateVerify\0"));
        let rest = message.strip_prefix(&[b' '; 64]).unwrap_or_default();
        if !contexts.iter().any(|context| rest.starts_with(context.as_bytes())) {
            return Err(KeyError::NotTls);
        }
        self.sign(message)
    }

    pub(crate) fn tls_signer(&self) -> Result<Arc<dyn SigningKey>, KeyError> {
        let parse = || {
            any_ecdsa_type(&PrivatePkcs8KeyDer::from(self.to_pkcs8()?.as_slice()).into())
                .map_err(|_| KeyError::Library)
        };
        self.tls.get_or_init(parse).clone()
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Result<Vec<u8>, KeyError> {
        sign_with(&self.pair, message)
    }
}

fn sign_with(pair: &EcdsaKeyPair, message: &[u8]) -> Result<Vec<u8>, KeyError> {
    let signature = pair.sign(&SystemRandom::new(), message);
    Ok(signature.map_err(|_| KeyError::Library)?.as_ref().to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cached_signature_holds_for_no_other_key_message_signature_or_form() {
        let [key, other] = [(); 2].map(|()| PrivateKey::generate().unwrap());
        let signature = key.sign_es384(b"ab").unwrap();
        let public = key.public();
        for _ in 0..2 {
            assert!(public.signed_es384_cached(b"ab", &signature));
            assert!(!other.public().signed_es384_cached(b"ab", &signature));
            assert!(!public.signed_es384_cached(b"ac", &signature));
            assert!(!public.signed_es384_cached(b"ab", &other.sign_es384(b"ab").unwrap()));
            assert!(!public.signed_es384_cached(b"a", &[b"b", &signature[..]].concat()));
            assert!(!public.signed_cached(b"ab", &signature));
        }
    }

    #[test]
    fn only_a_tls_handshake_is_signed_as_one() {
        let key = PrivateKey::generate().unwrap();
        let message = format!("{:64}TLS 1.3, server CertificateVerify\0hash", "");
        assert!(
            key.public()
                .signed(message.as_bytes(), &key.sign_tls_handshake(message.as_bytes()).unwrap())
        );
        for other in [&message[1..], &message.replace("server", "signer"), "a certificate"] {
            assert_eq!(key.sign_tls_handshake(other.as_bytes()), Err(KeyError::NotTls));
        }
    }
}
