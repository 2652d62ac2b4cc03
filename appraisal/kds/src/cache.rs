//! The on-disk cache of verified answers from AMD's key service: one DER file for each subject.
//!
//! A *subject* is what one certificate or CRL is for: a chip's VCEK, an intermediate, or a
//! product's CRL.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use sealroom_appraisal::{
    Appraiser, Endorsements, Product, Signer, Subject, Tcb, VerificationError, VerifiedEndorsement,
};
use sealroom_util::file::{self, Cause, FileError};

use crate::Error;
use crate::address::hardware_id;
use crate::error::Failure;

/// Changes when a file's name or content does.
const FORMAT: &str = "key-service/v1";
const LOCK_POLL: Duration = Duration::from_millis(20);

/// The result of storing an item.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stored {
    /// The cache did not hold it before.
    New,
    /// The cache held the same item.
    Unchanged,
    /// The cache holds a later one, and keeps that.
    Superseded,
}

/// The cache, as seen under one appraiser's roots.
#[derive(Clone, Copy)]
pub(crate) struct Cache<'a> {
    pub(crate) folder: Option<&'a Path>,
    pub(crate) appraiser: &'a Appraiser,
}

/// A lock, shared among processes, on asking the service for one subject.
pub(crate) struct LookupLock {
    path: PathBuf,
    _lock: File,
}

impl Drop for LookupLock {
    /// Lookups for made-up chip IDs must leave no file behind. A race here costs a second request
    /// at worst.
    fn drop(&mut self) {
        drop(fs::remove_file(&self.path));
    }
}

impl Cache<'_> {
    /// Differs for every subject and every root.
    pub(crate) fn key(self, subject: Subject) -> String {
        let name = match subject {
            Subject::Vcek(product, chip, Tcb { fmc, bootloader, tee, snp, microcode, .. }) => {
                let fmc = fmc.map(|fmc| format!("{fmc}.")).unwrap_or_default();
                let chip = hardware_id(product, &chip);
                format!("vcek-{chip}-{fmc}{bootloader}.{tee}.{snp}.{microcode}")
            }
            Subject::Intermediate(_, Signer::Vlek) => "asvk".to_owned(),
            Subject::Intermediate(..) => "ask".to_owned(),
            Subject::Crl(_) => "crl".to_owned(),
        };
        format!("{}/{name}.der", self.product_folder(subject.product()))
    }

    pub(crate) fn read(self, subject: Subject) -> Result<Option<VerifiedEndorsement>, Error> {
        let Some(path) = self.path(&self.key(subject)) else { return Ok(None) };
        match self.load(&path)? {
            Some(found) if found.subject() != subject => Err(Error::CacheRead(format!(
                "{}: expected the {subject}, found the {}",
                path.display(),
                found.subject()
            ))),
            found => Ok(found),
        }
    }

    /// Verifies `der`, with the help of the cached ASK if the built-in one did not sign it.
    pub(crate) fn verify(self, der: &[u8]) -> Result<VerifiedEndorsement, VerificationError> {
        let mut helpers = Endorsements::default();
        let first = self.appraiser.verify_endorsement(der, &helpers);
        let Err(VerificationError::NoIntermediate(product)) = first else {
            return first;
        };
        let path = self.path(&self.key(Subject::Intermediate(product, Signer::Vcek)));
        match path.and_then(|path| read_der(&path).ok()?) {
            Some(ask) if helpers.add_der(&ask).is_ok() => {
                self.appraiser.verify_endorsement(der, &helpers)
            }
            _ => first,
        }
    }

    /// The time since the subject was last stored, unless the clock has gone back.
    pub(crate) fn age(self, subject: Subject) -> Option<Duration> {
        fs::metadata(self.path(&self.key(subject))?).ok()?.modified().ok()?.elapsed().ok()
    }

    /// Never replaces anything with an older issue.
    pub(crate) fn write(self, item: &VerifiedEndorsement) -> Result<Stored, Error> {
        let path = self
            .path(&self.key(item.subject()))
            .ok_or_else(|| Error::CacheWrite("it has no folder; set SEALROOM_CACHE".to_owned()))?;
        let lock_path = path.with_file_name("write.lock");
        let _lock = open_lock(&lock_path)
            .and_then(lock_in_time)
            .map_err(|error| Error::writing(FileError::new(&lock_path, error)))?;
        // A file that does not verify is replaced. One that cannot be read may be the newer.
        let held = read_der(&path)?.and_then(|der| self.verify(&der).ok());
        let stored = match held.filter(|held| held.subject() == item.subject()) {
            Some(held) if item.is_older_than(&held) => return Ok(Stored::Superseded),
            Some(held) if held.der() == item.der() => Stored::Unchanged,
            _ => Stored::New,
        };
        // Also when unchanged: the file's age tells when the service was last asked.
        file::write_private(&path, item.der()).map_err(Error::writing)?;
        Ok(stored)
    }

    /// Waits for other processes that look `subject` up. Returns `None` if the folder does not
    /// support locks, and the lookup then goes ahead.
    pub(crate) fn lock_lookup(
        self,
        subject: Subject,
        deadline: Instant,
    ) -> Result<Option<LookupLock>, Failure> {
        let Some(path) = self.path(&self.key(subject)) else { return Ok(None) };
        let path = path.with_extension("lock");
        while let Ok(lock) = open_lock(&path) {
            match lock.try_lock() {
                Ok(()) => return Ok(Some(LookupLock { path, _lock: lock })),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    thread::sleep(LOCK_POLL);
                }
                Err(TryLockError::WouldBlock) => return Err(Failure::Deadline),
                Err(TryLockError::Error(_)) => break,
            }
        }
        Ok(None)
    }

    /// The product's files, in order.
    pub(crate) fn files(self, product: Product) -> Result<Vec<PathBuf>, Error> {
        let Some(folder) = self.path(&self.product_folder(product)) else { return Ok(Vec::new()) };
        let list = || fs::read_dir(&folder)?.map(|entry| Ok(entry?.path())).collect();
        let mut paths: Vec<PathBuf> = match list() {
            Err::<_, io::Error>(error) if is_absent(&error) => Vec::new(),
            listed => listed.map_err(|error| Error::reading(FileError::new(&folder, error)))?,
        };
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "der"));
        paths.sort();
        Ok(paths)
    }

    pub(crate) fn load(self, path: &Path) -> Result<Option<VerifiedEndorsement>, Error> {
        let verified = read_der(path)?.map(|der| self.verify(&der)).transpose();
        verified.map_err(|error| Error::CacheRead(format!("{}: {error}", path.display())))
    }

    /// A simulated root never shares a folder with AMD's, or with another.
    fn product_folder(self, product: Product) -> String {
        let root = self.appraiser.products().find(|(each, _)| *each == product);
        let root = root.map(|(_, digest)| hex::encode(&digest.as_bytes()[..8]));
        format!("{product}-{}", root.unwrap_or_default())
    }

    fn path(self, key: &str) -> Option<PathBuf> {
        Some(self.folder?.join(FORMAT).join(key))
    }
}

fn read_der(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    match file::read(path, Endorsements::MAX_DER_BYTES as u64) {
        Err(FileError { cause: Cause::Io(error), .. }) if is_absent(&error) => Ok(None),
        read => read.map(Some).map_err(Error::reading),
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn open_lock(path: &Path) -> io::Result<File> {
    path.parent().map(fs::create_dir_all).transpose()?;
    File::options().create(true).truncate(false).write(true).open(path)
}

/// A writer holds the lock for a moment, unless it has been suspended.
fn lock_in_time(lock: File) -> io::Result<File> {
    let deadline = Instant::now() + Duration::from_secs(10);
    loop {
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => thread::sleep(LOCK_POLL),
            outcome => return Ok(outcome.map(|()| lock)?),
        }
    }
}
