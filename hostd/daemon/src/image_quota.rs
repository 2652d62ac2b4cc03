//! How many bytes of images each tenant has uploaded.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{fs, io};

use sealroom_image::ImageId;
use sealroom_util::{Sha256Digest, file};
use tonic::Status;

use crate::sync::lock;

pub(crate) struct Quota {
    /// `TENANT/IMAGE` holds the image's size.
    folder: PathBuf,
    /// The bytes of each tenant's uploads that are under way.
    arriving: Mutex<HashMap<Sha256Digest, u64>>,
}

/// Quota that is reserved for one upload, until this value is dropped.
pub(crate) struct Reservation<'a> {
    quota: &'a Quota,
    tenant: Sha256Digest,
    bytes: u64,
}

impl Quota {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { folder, arriving: Mutex::default() }
    }

    /// An image counts for as long as it is in `stored`.
    pub(crate) fn reserve(
        &self,
        tenant: Sha256Digest,
        max_mib: u64,
        bytes: u64,
        stored: &Path,
    ) -> Result<Reservation<'_>, Status> {
        let mut arriving = lock(&self.arriving);
        let own = self.folder.join(tenant.to_string());
        let arriving = arriving.entry(tenant).or_default();
        let mut used = *arriving;
        fs::create_dir_all(&own)?;
        for entry in fs::read_dir(own)? {
            let entry = entry?;
            if stored.join(entry.file_name()).try_exists()? {
                used +=
                    fs::read_to_string(entry.path())?.parse::<u64>().map_err(io::Error::other)?;
            } else if *arriving == 0 {
                fs::remove_file(entry.path())?;
            }
        }
        if (used + bytes).div_ceil(1 << 20) > max_mib {
            return Err(Status::resource_exhausted(format!(
                "this tenant's images would take {} MiB, and its max_image_mib is {max_mib}",
                (used + bytes).div_ceil(1 << 20)
            )));
        }
        *arriving += bytes;
        Ok(Reservation { quota: self, tenant, bytes })
    }
}

impl Reservation<'_> {
    /// Charges the tenant for the image `id` from now on.
    pub(crate) fn commit(&self, id: ImageId) -> io::Result<()> {
        let path = self.quota.folder.join(self.tenant.to_string()).join(id.to_string());
        file::write_private(&path, self.bytes.to_string().as_bytes()).map_err(io::Error::other)
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        *lock(&self.quota.arriving).entry(self.tenant).or_default() -= self.bytes;
    }
}
