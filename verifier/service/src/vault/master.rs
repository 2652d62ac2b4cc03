//! The master key, which protects all other keys. It is kept in a file or a PKCS#11 token.

use std::path::Path;

use anyhow::Context;
use sealroom_util::file;
use zeroize::Zeroizing;

use super::cipher::{Cipher, random_key};
use super::{Sealed, pkcs11};
use crate::config::MasterKeySettings;

const FILE_HEADER: &[u8] = b"sealroom master key v1\n";
pub(super) const CONTEXT: &[u8] = b"sealroom storage key v1";
pub(super) const WRONG_KEY: &str = "this is not the master key of the database";

pub(crate) trait MasterKey {
    fn wrap(&self, key: &[u8]) -> anyhow::Result<Sealed>;
    fn unwrap(&self, wrapped: &Sealed) -> anyhow::Result<Zeroizing<Vec<u8>>>;
}

/// With `may_create`, a key is made if there is none.
pub(crate) fn open(
    settings: &MasterKeySettings,
    may_create: bool,
) -> anyhow::Result<Box<dyn MasterKey>> {
    Ok(match settings {
        MasterKeySettings::File { path } => Box::new(open_file(path, may_create)?),
        MasterKeySettings::Pkcs11(settings) => Box::new(pkcs11::open(settings, may_create)?),
    })
}

fn open_file(path: &Path, may_create: bool) -> anyhow::Result<Cipher> {
    if may_create && !path.try_exists()? {
        file::write_private(path, &Zeroizing::new([FILE_HEADER, &random_key()?].concat()))?;
    }
    let key =
        Zeroizing::new(file::read(path, 4096)?).strip_prefix(FILE_HEADER).and_then(Cipher::new);
    key.with_context(|| format!("{}: expected a master key of version 1", path.display()))
}

impl MasterKey for Cipher {
    fn wrap(&self, key: &[u8]) -> anyhow::Result<Sealed> {
        Ok(self.seal(CONTEXT, key)?)
    }

    fn unwrap(&self, wrapped: &Sealed) -> anyhow::Result<Zeroizing<Vec<u8>>> {
        self.open(CONTEXT, wrapped).context(WRONG_KEY)
    }
}
