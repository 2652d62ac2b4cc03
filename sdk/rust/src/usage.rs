//! What a sandbox uses.

use sealroom_proto::v1;

use crate::link::call;
use crate::{Error, Party, Sandbox};

/// The workload's use, by the guest's own account.
#[derive(Debug, Clone, Copy, serde::Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// Processor time so far.
    pub cpu_millis: u64,
    /// Files that it wrote count too.
    pub memory_bytes: u64,
    /// Past this, a command is killed.
    pub memory_limit_bytes: u64,
    /// The files in `/workspace`.
    pub workspace_bytes: u64,
    /// Past this, a write fails.
    pub workspace_limit_bytes: u64,
    /// With their threads.
    pub processes: u64,
    /// What the attester holds besides, at its peak.
    pub attester_bytes: u64,
}

impl Usage {
    pub(crate) fn parse(message: v1::Usage) -> Self {
        let v1::Usage {
            cpu_millis,
            memory_bytes,
            memory_limit_bytes,
            workspace_bytes,
            workspace_limit_bytes,
            processes,
            attester_bytes,
        } = message;
        Self {
            cpu_millis,
            memory_bytes,
            memory_limit_bytes,
            workspace_bytes,
            workspace_limit_bytes,
            processes,
            attester_bytes,
        }
    }
}

impl Sandbox {
    /// Its figures now.
    pub async fn usage(&self) -> Result<Usage, Error> {
        call(Party::Sandbox, self.guest().get_usage(v1::GetUsageRequest {})).await.map(Usage::parse)
    }
}
