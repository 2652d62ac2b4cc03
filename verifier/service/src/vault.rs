//! Secrets at rest: AES-256-GCM under the master key, bound to their workload and name.

use std::path::Path;

use anyhow::Context;
use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use sealroom_formats::file;
use sealroom_identity::{SecretName, WorkloadName, length_prefixed};
use sealroom_proto::SecretValue;
use zeroize::Zeroizing;

use crate::error::Error;
use crate::store::{Durable, Release};

const KEY_FILE_HEADER: &[u8] = b"sealroom master key v1\n";
const SEALED_VERSION: u8 = 1;

/// A version byte, the nonce, the ciphertext and the tag.
pub(crate) struct Sealed(pub(crate) Vec<u8>);

pub(crate) struct Vault(RandomizedNonceKey);

impl Vault {
    pub(crate) fn create(path: &Path) -> anyhow::Result<()> {
        let mut bytes = Zeroizing::new([KEY_FILE_HEADER, &[0; 32]].concat());
        aws_lc_rs::rand::fill(&mut bytes[KEY_FILE_HEADER.len()..])
            .ok()
            .context("no random bytes")?;
        Ok(file::write_private(path, &bytes)?)
    }

    pub(crate) fn load(path: &Path) -> anyhow::Result<Self> {
        Zeroizing::new(file::read(path, 4096)?)
            .strip_prefix(KEY_FILE_HEADER)
            .and_then(|key| RandomizedNonceKey::new(&AES_256_GCM, key).ok())
            .map(Self)
            .with_context(|| format!("{}: expected a master key of version 1", path.display()))
    }

    pub(crate) fn seal(
        &self,
        workload: &WorkloadName,
        name: &SecretName,
        value: &SecretValue,
    ) -> Result<Sealed, Error> {
        let mut buffer = Zeroizing::new(value.expose().to_vec());
        let nonce = self
            .0
            .seal_in_place_append_tag(context(workload, name), &mut *buffer)
            .map_err(|_| Error::internal("cannot seal a secret"))?;
        Ok(Sealed([&[SEALED_VERSION], &nonce.as_ref()[..], &buffer].concat()))
    }

    /// The only way to a secret's value. Its argument proves that a guest was appraised, that its
    /// client was authorised, and that the record of both is on disk.
    pub(crate) fn open(
        &self,
        release: &Durable<Release>,
    ) -> Result<Vec<(SecretName, SecretValue)>, Error> {
        let workload = release.workload();
        let open = |(name, sealed): &(SecretName, Sealed)| {
            let value = self.unseal(workload, name, sealed).ok_or_else(|| {
                Error::Internal(format!(
                    "secret {name} of workload {workload} does not open under the master key"
                ))
            })?;
            Ok((name.clone(), value))
        };
        release.secrets().iter().map(open).collect()
    }

    fn unseal(
        &self,
        workload: &WorkloadName,
        name: &SecretName,
        sealed: &Sealed,
    ) -> Option<SecretValue> {
        let (nonce, ciphertext) =
            sealed.0.strip_prefix(&[SEALED_VERSION])?.split_first_chunk::<NONCE_LEN>()?;
        let mut buffer = Zeroizing::new(ciphertext.to_vec());
        let value =
            self.0.open_in_place(Nonce::from(nonce), context(workload, name), &mut buffer).ok()?;
        Some(SecretValue::new(value.to_vec()))
    }
}

fn context(workload: &WorkloadName, name: &SecretName) -> Aad<Vec<u8>> {
    Aad::from(length_prefixed(&[
        b"sealroom secret v1",
        workload.as_str().as_bytes(),
        name.as_str().as_bytes(),
    ]))
}
