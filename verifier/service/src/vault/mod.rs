//! Keys and secrets at rest. Each is sealed (encrypted) with AES-256-GCM and bound to its name,
//! under a key that is derived from a random *storage key*.
//!
//! The master key wraps the storage key alone, so a PKCS#11 token is needed only at the start, and
//! changing the master key rewrites one row.

mod cipher;
pub(crate) mod master;
mod pkcs11;

use aws_lc_rs::{hkdf, hmac};
use sealroom_audit::record::SecretVersion;
use sealroom_identity::{
    SandboxId, SecretName, StorageToken, WorkloadName, WorkspaceName, length_prefixed,
};
use sealroom_proto::SecretValue;
use sealroom_rules::Subject;
use zeroize::Zeroizing;

use self::cipher::Cipher;
use self::master::MasterKey;
use crate::error::Error;
use crate::store::{Durable, KeyRelease, SecretRelease, Tx};

const STORAGE_KEY: &str = "storage";

/// Encrypted and authenticated bytes.
pub(crate) struct Sealed(pub(crate) Vec<u8>);

pub(crate) struct Vault {
    cipher: Cipher,
    blinding: hmac::Key,
}

impl Vault {
    pub(crate) fn create(tx: &Tx<'_>, master: &dyn MasterKey) -> Result<Self, Error> {
        tx.keys().put(STORAGE_KEY, master.wrap(&cipher::random_key()?)?)?;
        Self::unlock(tx, master)
    }

    pub(crate) fn unlock(tx: &Tx<'_>, master: &dyn MasterKey) -> Result<Self, Error> {
        let storage = hkdf::Salt::new(hkdf::HKDF_SHA256, b"")
            .extract(&master.unwrap(&tx.keys().get(STORAGE_KEY)?)?);
        let derive = |role: &str| {
            let mut key = Zeroizing::new([0; 32]);
            storage
                .expand(&[role.as_bytes()], hkdf::HKDF_SHA256)
                .ok()?
                .fill(&mut *key)
                .ok()
                .map(|()| key)
        };
        let keys = || {
            let cipher = Cipher::new(&*derive("sealroom sealing v1")?)?;
            Some(Self {
                cipher,
                blinding: hmac::Key::new(hmac::HMAC_SHA256, &*derive("sealroom blinding v1")?),
            })
        };
        keys().ok_or_else(|| Error::internal("the storage key is damaged"))
    }

    /// The salt of a commitment (the audit log's hash of a request or command). The database holds
    /// only the seed, so a copy of the database cannot be used to test a guess.
    pub(crate) fn salt(&self, seed: &[u8]) -> [u8; 32] {
        self.blind(&[b"sealroom salt v1", seed])
    }

    /// The key by which an approval is looked up. It is an HMAC, so it cannot be used to test a
    /// guess at `subject`, the request or command.
    pub(crate) fn fingerprint(
        &self,
        sandbox: SandboxId,
        subject: &Subject,
    ) -> Result<[u8; 32], Error> {
        Ok(self.blind(&[
            b"sealroom approval v1",
            sandbox.as_bytes(),
            &serde_json::to_vec(subject)?,
        ]))
    }

    fn blind(&self, fields: &[&[u8]]) -> [u8; 32] {
        let tag = hmac::sign(&self.blinding, &length_prefixed(fields));
        std::array::from_fn(|index| tag.as_ref()[index])
    }

    pub(crate) fn rewrap(
        tx: &Tx<'_>,
        old: &dyn MasterKey,
        new: &dyn MasterKey,
    ) -> Result<(), Error> {
        tx.keys().put(STORAGE_KEY, new.wrap(&old.unwrap(&tx.keys().get(STORAGE_KEY)?)?)?)?;
        Self::unlock(tx, new).map(drop)
    }

    pub(crate) fn seal_key(&self, name: &str, key: &[u8]) -> Result<Sealed, Error> {
        self.cipher.seal(&key_context(name), key)
    }

    pub(crate) fn open_key(
        &self,
        name: &str,
        sealed: &Sealed,
    ) -> Result<Zeroizing<Vec<u8>>, Error> {
        self.cipher.open(&key_context(name), sealed).ok_or_else(|| {
            Error::Internal(format!("the key {name} does not open under the master key"))
        })
    }

    pub(crate) fn seal(
        &self,
        workload: &WorkloadName,
        secret: &SecretVersion,
        value: &SecretValue,
    ) -> Result<Sealed, Error> {
        self.cipher.seal(&secret_context(workload, secret), value.expose())
    }

    pub(crate) fn seal_subject(&self, approval: &str, subject: &Subject) -> Result<Sealed, Error> {
        self.cipher.seal(&subject_context(approval), &serde_json::to_vec(subject)?)
    }

    pub(crate) fn open_subject(&self, approval: &str, sealed: &Sealed) -> Result<Subject, Error> {
        let opened = self.cipher.open(&subject_context(approval), sealed);
        Ok(serde_json::from_slice(&opened.ok_or_else(|| {
            Error::Internal(format!("approval {approval} does not open under the master key"))
        })?)?)
    }

    pub(crate) fn new_workspace_key(
        &self,
        name: &WorkspaceName,
        storage_token: StorageToken,
    ) -> Result<Sealed, Error> {
        self.cipher.seal(&workspace_context(name, storage_token), &cipher::random_key()?)
    }

    /// The only way to decrypt a workspace's key. Its argument proves the same as that of
    /// [`Self::open`].
    pub(crate) fn open_workspace_key(
        &self,
        release: &Durable<KeyRelease>,
    ) -> Result<SecretValue, Error> {
        let name = &release.workspace.name;
        let key = self
            .cipher
            .open(&workspace_context(name, release.workspace.storage_token), release.sealed());
        key.map(|key| SecretValue::new(key.to_vec())).ok_or_else(|| {
            Error::Internal(format!(
                "the key of workspace {name} does not open under the master key"
            ))
        })
    }

    /// The only way to a secret's value. Its argument proves that a guest was appraised, that it
    /// was claimed, and that the record of the release is on disk.
    pub(crate) fn open(
        &self,
        release: &Durable<SecretRelease>,
    ) -> Result<Vec<(SecretName, SecretValue)>, Error> {
        let workload = release.workload();
        let open = |(secret, sealed): &(SecretVersion, Sealed)| {
            let name = &secret.secret;
            let value =
                self.cipher.open(&secret_context(workload, secret), sealed).ok_or_else(|| {
                    Error::Internal(format!(
                        "secret {name} of workload {workload} does not open under the master key"
                    ))
                })?;
            Ok((name.clone(), SecretValue::new(value.to_vec())))
        };
        release.secrets().iter().map(open).collect()
    }
}

fn subject_context(approval: &str) -> Vec<u8> {
    length_prefixed(&[b"sealroom approval v1", approval.as_bytes()])
}

fn workspace_context(name: &WorkspaceName, storage_token: StorageToken) -> Vec<u8> {
    length_prefixed(&[
        b"sealroom workspace key v1",
        name.as_str().as_bytes(),
        storage_token.as_bytes(),
    ])
}

fn key_context(name: &str) -> Vec<u8> {
    length_prefixed(&[b"sealroom stored key v1", name.as_bytes()])
}

fn secret_context(
    workload: &WorkloadName,
    SecretVersion { secret, version }: &SecretVersion,
) -> Vec<u8> {
    length_prefixed(&[
        b"sealroom secret v1",
        workload.as_str().as_bytes(),
        secret.as_str().as_bytes(),
        &version.to_be_bytes(),
    ])
}
