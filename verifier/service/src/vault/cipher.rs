//! The format of sealed (encrypted) data: a version byte, the nonce, the ciphertext and the tag.

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use zeroize::Zeroizing;

use super::Sealed;
use crate::error::Error;

const VERSION: u8 = 1;

impl Sealed {
    pub(super) fn of(nonce: &[u8; NONCE_LEN], ciphertext: &[u8]) -> Self {
        Self([&[VERSION], &nonce[..], ciphertext].concat())
    }

    pub(super) fn parts(&self) -> Option<(&[u8; NONCE_LEN], &[u8])> {
        self.0.strip_prefix(&[VERSION])?.split_first_chunk()
    }
}

pub(super) fn random_key() -> Result<Zeroizing<Vec<u8>>, Error> {
    let mut key = Zeroizing::new(vec![0; AES_256_GCM.key_len()]);
    aws_lc_rs::rand::fill(&mut key).map_err(|_| Error::internal("no random bytes")).map(|()| key)
}

pub(super) struct Cipher(RandomizedNonceKey);

impl Cipher {
    pub(super) fn new(key: &[u8]) -> Option<Self> {
        RandomizedNonceKey::new(&AES_256_GCM, key).ok().map(Self)
    }

    pub(super) fn seal(&self, context: &[u8], plain: &[u8]) -> Result<Sealed, Error> {
        let mut buffer = Zeroizing::new(plain.to_vec());
        let nonce = self.0.seal_in_place_append_tag(Aad::from(context), &mut *buffer);
        Ok(Sealed::of(nonce.map_err(|_| Error::internal("cannot seal"))?.as_ref(), &buffer))
    }

    pub(super) fn open(&self, context: &[u8], sealed: &Sealed) -> Option<Zeroizing<Vec<u8>>> {
        let (nonce, ciphertext) = sealed.parts()?;
        let mut buffer = Zeroizing::new(ciphertext.to_vec());
        let length =
            self.0.open_in_place(Nonce::from(nonce), Aad::from(context), &mut buffer).ok()?.len();
        buffer.truncate(length);
        Some(buffer)
    }
}
