//! What a sandbox uses.

use sealroom_proto::v1;

use crate::link::call;
use crate::{Error, Party, Sandbox};

/// The workload's resource usage, as the guest reports it.
#[derive(Debug, Clone, Copy, serde::Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// Processor time so far.
    pub cpu_millis: u64,
    /// Memory in use, including the files that the workload wrote.
    pub memory_bytes: u64,
    /// Above this much memory, a command is killed.
    pub memory_limit_bytes: u64,
    /// The size of the files in `/workspace`.
    pub workspace_bytes: u64,
    /// Above this size, a write to `/workspace` fails.
    pub workspace_limit_bytes: u64,
    /// The number of processes, including their threads.
    pub processes: u64,
    /// The peak memory of the attester (the guest's first process), in addition to the workload's.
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
    /// The sandbox's current resource usage.
    pub async fn usage(&self) -> Result<Usage, Error> {
        call(Party::Sandbox, self.guest().get_usage(v1::GetUsageRequest {})).await.map(Usage::parse)
    }
}
