//! A tenant (a trust domain that this host serves) at run time.

use std::sync::Arc;

use crate::config::TenantConfig;
use crate::revocations::Revocations;

/// A tenant's configuration, and the state that changes while hostd runs.
///
/// There is one value for each tenant, so `Arc::ptr_eq` tells whether two are the same tenant.
#[derive(Debug)]
pub(crate) struct Tenant {
    pub(crate) config: TenantConfig,
    pub(crate) revoked: Arc<Revocations>,
}

impl Tenant {
    pub(crate) fn new(config: TenantConfig) -> Arc<Self> {
        Arc::new(Self { config, revoked: Arc::default() })
    }
}
