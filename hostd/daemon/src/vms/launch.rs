//! A request for a VM, and the warm pool (VMs booted ahead of time) that can serve it.

use std::sync::Arc;
use std::time::SystemTime;

use sealroom_image::{Image, ImageId};
use sealroom_qemu::Shape;
use sealroom_util::Sha256Digest;

use crate::tenant::Tenant;

#[derive(Clone)]
pub(crate) struct Launch {
    pub(crate) tenant: Arc<Tenant>,
    pub(crate) image: Image,
    pub(crate) shape: Shape,
    /// The launch document, which names the trust domain and the workload.
    pub(crate) document: Vec<u8>,
    /// 0 if the VM must not come from a warm pool.
    pub(crate) workload_version: u32,
}

/// Identifies a warm pool.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct PoolKey {
    pub(super) tenant: String,
    document: Sha256Digest,
    shape: Shape,
}

/// Everything that a guest was started from. A warm guest is outdated once its pool has another
/// revision.
#[derive(Clone, PartialEq)]
pub(super) struct Revision {
    pub(super) key: PoolKey,
    workload_version: u32,
    image: ImageId,
    /// An operator may have restored one of the image's files, under the same ID.
    image_changed: Option<SystemTime>,
}

impl Revision {
    pub(super) fn of(launch: &Launch) -> Self {
        let Launch { tenant, image, shape, document, workload_version } = launch;
        let changed = image
            .files()
            .filter_map(|(name, ..)| image.folder().join(name).metadata().ok()?.modified().ok());
        let key = PoolKey {
            tenant: tenant.config.name.clone(),
            document: Sha256Digest::of(document),
            shape: *shape,
        };
        Self {
            key,
            workload_version: *workload_version,
            image: image.id(),
            image_changed: changed.max(),
        }
    }
}
