//! PEM files: bare keys, and a key with its chain.

use std::path::Path;

use pem::{EncodeConfig, LineEnding, Pem};
use sealroom_util::file::{self, FileError};
use sealroom_util::text;
use zeroize::Zeroizing;

use crate::anchor::key_of;
use crate::{Chain, KeyError, PrivateKey, PublicKey};

const MAX_PEM_BYTES: u64 = 64 << 10;
pub(crate) const CERTIFICATE: &str = "CERTIFICATE";
const PUBLIC_KEY: &str = "PUBLIC KEY";
const PRIVATE_KEY: &str = "PRIVATE KEY";

/// A PEM file is unreadable or holds the wrong things.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PemError {
    /// The file cannot be read or written.
    #[error(transparent)]
    File(#[from] FileError),
    /// The file holds something else.
    #[error("{path}: expected {expected} in PEM")]
    Content {
        /// The file.
        path: String,
        /// What it should hold.
        expected: &'static str,
    },
    /// The key cannot be exported.
    #[error(transparent)]
    Key(#[from] KeyError),
}

impl PrivateKey {
    /// Reads a file with one PKCS#8 key.
    pub fn load(path: &Path) -> Result<Self, PemError> {
        load(path, "one unencrypted P-384 private key", CERTIFICATE, |keys, certificates| {
            match (keys, &certificates[..]) {
                ([key], []) => Self::from_pkcs8(key).ok(),
                _ => None,
            }
        })
    }

    /// Writes a file that only its owner can read.
    pub fn save(&self, path: &Path) -> Result<(), PemError> {
        Credentials { key: self.clone(), chain: Chain::new() }.save(path)
    }
}

impl PublicKey {
    /// Reads a file with one public key.
    pub fn load(path: &Path) -> Result<Self, PemError> {
        load(path, "one P-384 public key", PUBLIC_KEY, |private, public| {
            match (private, &public[..]) {
                ([], [key]) => Self::from_der(key).ok(),
                _ => None,
            }
        })
    }

    /// The text of such a file.
    pub fn to_pem(&self) -> String {
        encode(PUBLIC_KEY, self.as_der())
    }
}

/// A private key and the certificates that certify it.
#[derive(Clone)]
pub struct Credentials {
    pub(crate) key: PrivateKey,
    pub(crate) chain: Chain,
}

impl Credentials {
    const CONTENT: &str = "one P-384 private key and its certificates, leaf first";

    /// Reads a PKCS#8 key and its chain, leaf first.
    pub fn load(path: &Path) -> Result<Self, PemError> {
        load(path, Self::CONTENT, CERTIFICATE, Self::of_parts)
    }

    /// Reads the text of such a file. An error calls it `name`.
    pub fn from_pem(name: &str, bytes: &[u8]) -> Result<Self, PemError> {
        parse(name, bytes, Self::CONTENT, CERTIFICATE, Self::of_parts)
    }

    fn of_parts(keys: &[Zeroizing<Vec<u8>>], chain: Chain) -> Option<Self> {
        let [key] = keys else { return None };
        let key = PrivateKey::from_pkcs8(key).ok()?;
        (key_of(chain.first()?).ok()? == *key.public()).then_some(Self { key, chain })
    }

    /// Writes a file that only its owner can read.
    pub fn save(&self, path: &Path) -> Result<(), PemError> {
        Ok(file::write_private(path, self.to_pem()?.as_bytes())?)
    }

    /// The text of such a file, with the key in the clear.
    pub fn to_pem(&self) -> Result<Zeroizing<String>, PemError> {
        let key = Zeroizing::new(encode(PRIVATE_KEY, &self.key.to_pkcs8()?));
        Ok(Zeroizing::new([key.as_str(), &certificates_to_pem(&self.chain)].concat()))
    }

    /// The private key.
    pub fn key(&self) -> &PrivateKey {
        &self.key
    }

    /// The certificates.
    pub fn chain(&self) -> &Chain {
        &self.chain
    }

    pub(crate) fn leaf(&self) -> &[u8] {
        self.chain.first().map_or(&[], Vec::as_slice)
    }
}

/// DER certificates as the text of a PEM file.
pub fn certificates_to_pem(certificates: &[Vec<u8>]) -> String {
    certificates.iter().map(|der| encode(CERTIFICATE, der)).collect()
}

pub(crate) fn load<T>(
    path: &Path,
    expected: &'static str,
    public_tag: &str,
    interpret: impl FnOnce(&[Zeroizing<Vec<u8>>], Chain) -> Option<T>,
) -> Result<T, PemError> {
    let bytes = Zeroizing::new(file::read(path, MAX_PEM_BYTES)?);
    parse(&path.display().to_string(), &bytes, expected, public_tag, interpret)
}

fn parse<T>(
    name: &str,
    bytes: &[u8],
    expected: &'static str,
    public_tag: &str,
    interpret: impl FnOnce(&[Zeroizing<Vec<u8>>], Chain) -> Option<T>,
) -> Result<T, PemError> {
    let wrong = || PemError::Content { path: name.to_owned(), expected };
    let text = Zeroizing::new(text::decode(bytes).map_err(|_| wrong())?);
    let mut keys = Vec::new();
    let mut certificates = Vec::new();
    for block in pem::parse_many(text.as_bytes()).map_err(|_| wrong())? {
        match block.tag() {
            tag if tag == public_tag => certificates.push(block.into_contents()),
            PRIVATE_KEY => keys.push(Zeroizing::new(block.into_contents())),
            _ => return Err(wrong()),
        }
    }
    interpret(&keys, certificates).ok_or_else(wrong)
}

pub(crate) fn encode(tag: &str, der: &[u8]) -> String {
    let block = Pem::new(tag, der);
    let text = pem::encode_config(&block, EncodeConfig::new().set_line_ending(LineEnding::LF));
    drop(Zeroizing::new(block.into_contents()));
    text
}
