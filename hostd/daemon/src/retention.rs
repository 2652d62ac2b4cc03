//! Which stored images are kept: those that a workload names, and those used a moment ago.
//!
//! A running VM holds its disk open, so removing its image does not disturb it.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use sealroom_identity::{WorkloadName, length_prefixed};
use sealroom_image::ImageId;
use sealroom_util::{Sha256Digest, file};

use crate::access::Caller;
use crate::sync::lock;

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct Retention {
    stored: PathBuf,
    /// The folder of holds. A hold is a file that lists the images that one client keeps for one workload.
    holds: PathBuf,
    grace: Duration,
    /// Keeps an image from being removed between the check that it exists and its use.
    sweep_lock: Mutex<()>,
}

impl Retention {
    pub(crate) fn new(stored: PathBuf, holds: PathBuf, grace: Duration) -> io::Result<Self> {
        fs::create_dir_all(&holds)?;
        Ok(Self { stored, holds, grace, sweep_lock: Mutex::default() })
    }

    /// Marks an image as just used. Returns whether it is there.
    pub(crate) fn touch(&self, id: ImageId) -> io::Result<bool> {
        let _guard = lock(&self.sweep_lock);
        match File::open(self.stored.join(id.to_string())) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            folder => folder?.set_modified(SystemTime::now()).map(|()| true),
        }
    }

    /// Keeps `ids` for `workload`, in place of the images that this client kept for it before.
    pub(crate) fn hold(
        &self,
        caller: &Caller,
        workload: &WorkloadName,
        ids: &[ImageId],
    ) -> io::Result<()> {
        let anchor = &caller.tenant.config.anchor.key;
        let client = &caller.certificate.label().name;
        let name = length_prefixed(&[
            b"sealroom image hold v1",
            anchor.as_der(),
            client.as_bytes(),
            workload.as_str().as_bytes(),
        ]);
        self.write_hold(Sha256Digest::of(&name), ids)
    }

    fn write_hold(&self, name: Sha256Digest, ids: &[ImageId]) -> io::Result<()> {
        let _guard = lock(&self.sweep_lock);
        let lines: String = ids.iter().map(|id| format!("{id}\n")).collect();
        file::write_private(&self.holds.join(name.to_string()), lines.as_bytes())
            .map_err(io::Error::other)
    }

    /// Starts a thread that removes unused images, by way of the folder `scratch`.
    pub(crate) fn sweep_for_ever(self: Arc<Self>, scratch: PathBuf) {
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(SWEEP_INTERVAL);
                let swept = tempfile::tempdir_in(&scratch)
                    .and_then(|trash| self.sweep(trash.path(), SystemTime::now()));
                if let Err(error) = swept {
                    tracing::warn!(%error, "cannot remove unused images");
                }
            }
        });
    }

    /// Moves each unused image into `trash`, whole, so that the store never holds a partial image.
    fn sweep(&self, trash: &Path, now: SystemTime) -> io::Result<()> {
        let _guard = lock(&self.sweep_lock);
        let mut held = HashSet::new();
        for hold in fs::read_dir(&self.holds)? {
            held.extend(fs::read_to_string(hold?.path())?.lines().map(OsString::from));
        }
        for image in fs::read_dir(&self.stored)? {
            let image = image?;
            let idle = now.duration_since(image.metadata()?.modified()?).unwrap_or_default();
            if idle > self.grace && !held.contains(&image.file_name()) {
                tracing::info!(image = ?image.file_name(), "removing an unused image");
                fs::rename(image.path(), trash.join(image.file_name()))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRACE: Duration = Duration::from_secs(600);

    #[test]
    fn an_image_goes_once_nothing_holds_it_and_its_grace_is_over() {
        let folder = tempfile::tempdir().unwrap();
        let trash = tempfile::tempdir().unwrap();
        let retention =
            Retention::new(folder.path().join("images"), folder.path().join("holds"), GRACE)
                .unwrap();
        let [old, new, shared, first, second] =
            [0, 1, 2, 3, 4].map(|byte| Sha256Digest::of(&[byte]));
        for id in [old, new, shared] {
            fs::create_dir_all(retention.stored.join(id.to_string())).unwrap();
        }
        let left_after = |idle| {
            retention.sweep(trash.path(), SystemTime::now() + idle).unwrap();
            [old, new, shared].map(|id| retention.touch(id).unwrap())
        };
        assert_eq!(left_after(Duration::ZERO), [true; 3]);

        retention.write_hold(first, &[old, shared]).unwrap();
        retention.write_hold(second, &[shared]).unwrap();
        retention.write_hold(first, &[new]).unwrap();
        assert_eq!(left_after(2 * GRACE), [false, true, true]);
    }
}
