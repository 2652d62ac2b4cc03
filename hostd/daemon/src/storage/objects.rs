//! Reading, writing and pruning objects, within each tenant's quota.
//!
//! A prefix groups the encrypted objects of one saved workspace, or of one job's results. It is the
//! hash of a `StorageToken`, which authorises writes under it.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path as LocalPath, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{GetOptions, GetRange, ObjectStore, ObjectStoreExt};
use sealroom_channel::HostError;
use sealroom_identity::{ObjectId, StoragePrefix, StorageToken};
use tokio::io::AsyncReadExt;
use tokio::sync::{Mutex, RwLock, Semaphore, SemaphorePermit, TryAcquireError};
use tonic::Status;

use super::stores;
use crate::config::Bucket;
use crate::tenant::Tenant;

/// An object is held in memory while it is written.
const MAX_PUTS_AT_ONCE: usize = 2;
/// Concurrent requests from one tenant's guests.
const MAX_REQUESTS: usize = 256;
/// Even an empty object takes an inode, and perhaps a folder.
const MIN_CHARGE_BYTES: u64 = 16 << 10;
/// Other hosts may share the bucket, so the count of a tenant's bytes goes stale.
const RECOUNT_INTERVAL: Duration = Duration::from_secs(600);

pub(crate) struct Storage {
    store: Arc<dyn ObjectStore>,
    /// `None` if the objects are in a bucket.
    folder: Option<PathBuf>,
    pub(super) uploads: PathBuf,
    puts: Semaphore,
    /// By the tenant's name.
    accounts: HashMap<String, Account>,
}

struct Account {
    /// The tenant's stored bytes, and when they were counted.
    used: Mutex<Option<(u64, Instant)>>,
    requests: Semaphore,
    /// A put takes its prefix's lock shared, and a prune takes it exclusively. So a prune that its
    /// guest has abandoned ends before the guest's next request, and deletes nothing written later.
    prefix_locks: [RwLock<()>; 64],
}

impl Account {
    fn new() -> Self {
        Self {
            used: Mutex::default(),
            requests: Semaphore::new(MAX_REQUESTS),
            prefix_locks: std::array::from_fn(|_| RwLock::default()),
        }
    }

    fn prefix_lock(&self, prefix: StoragePrefix) -> &RwLock<()> {
        &self.prefix_locks[usize::from(prefix.as_bytes()[0]) % self.prefix_locks.len()]
    }
}

fn tenant_root(tenant: &Tenant) -> Path {
    tenant.config.anchor.key.id().to_string().into()
}

fn path(tenant: &Tenant, prefix: StoragePrefix, object: ObjectId) -> Path {
    format!("{}/{prefix}/{object}", tenant_root(tenant)).into()
}

/// The cause may name the operator's paths and addresses, so only hostd's log gets it.
fn failed(error: object_store::Error) -> Status {
    if let object_store::Error::NotFound { .. } = error {
        return Status::not_found(HostError::NoSuchObject.to_string());
    }
    tracing::warn!(%error, "the storage failed");
    Status::unavailable(HostError::StorageFailed.to_string())
}

impl Storage {
    pub(crate) fn open(
        state: &LocalPath,
        bucket: Option<&Bucket>,
        uploads: PathBuf,
        tenants: &[Arc<Tenant>],
    ) -> anyhow::Result<Self> {
        let folder = state.join("workspaces");
        let (store, folder) = match bucket {
            Some(bucket) => (stores::open_bucket(bucket, state)?, None),
            None => (stores::open_folder(&folder)?, Some(folder)),
        };
        let accounts =
            tenants.iter().map(|tenant| (tenant.config.name.clone(), Account::new())).collect();
        Ok(Self { store, folder, uploads, puts: Semaphore::new(MAX_PUTS_AT_ONCE), accounts })
    }

    /// Fails if the tenant's guests already have [`MAX_REQUESTS`] in progress.
    pub(super) fn request_permit(
        &self,
        tenant: &Tenant,
    ) -> Result<SemaphorePermit<'_>, TryAcquireError> {
        self.accounts[&tenant.config.name].requests.try_acquire()
    }

    pub(crate) async fn get(
        &self,
        tenant: &Tenant,
        prefix: StoragePrefix,
        object: ObjectId,
        offset: u32,
    ) -> Result<BoxStream<'static, Result<Bytes, Status>>, Status> {
        let options = GetOptions {
            range: (offset > 0).then(|| GetRange::Offset(offset.into())),
            ..GetOptions::default()
        };
        let found =
            self.store.get_opts(&path(tenant, prefix, object), options).await.map_err(failed)?;
        Ok(stores::chunks(found).map_err(failed).boxed())
    }

    /// Returns once the object is durable.
    pub(super) async fn put(
        &self,
        tenant: &Tenant,
        token: StorageToken,
        object: ObjectId,
        mut content: tokio::fs::File,
    ) -> Result<(), Status> {
        let prefix = token.prefix();
        let _shared = self.accounts[&tenant.config.name].prefix_lock(prefix).read().await;
        let size = content.metadata().await?.len();
        self.charge(tenant, size.max(MIN_CHARGE_BYTES)).await?;
        let _permit = self.puts.acquire().await;
        let mut bytes = Vec::with_capacity(size.try_into().unwrap_or(0));
        content.read_to_end(&mut bytes).await?;
        self.store.put(&path(tenant, prefix, object), bytes.into()).await.map(drop).map_err(failed)
    }

    async fn charge(&self, tenant: &Tenant, size: u64) -> Result<(), Status> {
        let mut kept = self.accounts[&tenant.config.name].used.lock().await;
        let (used, counted) = match kept.filter(|(_, counted)| counted.elapsed() < RECOUNT_INTERVAL)
        {
            Some(kept) => kept,
            None => {
                let objects = self.store.list(Some(&tenant_root(tenant)));
                (
                    objects
                        .try_fold(0, async |sum, it| Ok(sum + it.size.max(MIN_CHARGE_BYTES)))
                        .await
                        .map_err(failed)?,
                    Instant::now(),
                )
            }
        };
        let limit = tenant.config.max_stored_mib;
        let fits = (used + size).div_ceil(1 << 20) <= tenant.config.max_stored_mib;
        *kept = Some((if fits { used + size } else { used }, counted));
        fits.then_some(()).ok_or_else(|| {
            Status::resource_exhausted(format!("this tenant's storage is full: it has {limit} MiB"))
        })
    }

    pub(super) async fn prune(
        &self,
        tenant: &Tenant,
        token: StorageToken,
        version: u64,
        kept: &BTreeSet<ObjectId>,
    ) -> Result<(), Status> {
        let prefix = token.prefix();
        let _exclusive = self.accounts[&tenant.config.name].prefix_lock(prefix).write().await;
        let mut objects =
            self.store.list(Some(&format!("{}/{prefix}", tenant_root(tenant)).into()));
        while let Some(object) = objects.try_next().await.map_err(failed)? {
            let id = object.location.filename().and_then(|name| name.parse::<ObjectId>().ok());
            if id.is_some_and(|id| id.version() <= version && !kept.contains(&id)) {
                match self.store.delete(&object.location).await {
                    Err(object_store::Error::NotFound { .. }) => {}
                    deleted => deleted.map_err(failed)?,
                }
                if let Some((used, _)) = &mut *self.accounts[&tenant.config.name].used.lock().await
                {
                    *used = used.saturating_sub(object.size.max(MIN_CHARGE_BYTES));
                }
            }
        }
        if let Some(folder) = &self.folder {
            // The folder is removed only if it is empty.
            drop(
                tokio::fs::remove_dir(folder.join(format!("{}/{prefix}", tenant_root(tenant))))
                    .await,
            );
        }
        Ok(())
    }

    pub(crate) async fn remove(&self, tenant: &Tenant, token: StorageToken) -> Result<(), Status> {
        self.prune(tenant, token, u64::MAX, &BTreeSet::new()).await
    }
}
