//! The two digests that cross crate boundaries.

use std::io::{self, Read};

use sha2::{Digest, Sha256};

crate::hex_bytes! {
    /// An SEV-SNP launch digest.
    pub struct Measurement(48);
}

crate::hex_bytes! {
    /// A SHA-256 digest.
    pub struct Sha256Digest(32);
}

impl Sha256Digest {
    /// Hashes `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// Hashes all that `reader` yields.
    pub fn of_reader(mut reader: impl Read) -> io::Result<Self> {
        let mut hasher = Sha256::new();
        let mut buffer = vec![0; 1 << 16];
        loop {
            match reader.read(&mut buffer) {
                Ok(0) => return Ok(Self(hasher.finalize().into())),
                Ok(count) => hasher.update(&buffer[..count]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
}
