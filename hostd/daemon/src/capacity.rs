//! How many VMs, and how much of their memory, a host takes on.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Limits {
    pub(crate) vms: u16,
    pub(crate) memory_mib: u32,
}

pub(crate) struct Capacity {
    limits: Limits,
    vms: Arc<Semaphore>,
    memory: Arc<Semaphore>,
}

impl Capacity {
    pub(crate) fn new(limits: Limits) -> Self {
        let of = |count| Arc::new(Semaphore::new(count));
        Self { limits, vms: of(limits.vms.into()), memory: of(limits.memory_mib as usize) }
    }

    /// One VM's share, until it is dropped.
    pub(crate) fn take(&self, memory_mib: u32) -> Result<[OwnedSemaphorePermit; 2], Status> {
        let place = Arc::clone(&self.vms).try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!(
                "this host runs its limit of {} VMs",
                self.limits.vms
            ))
        })?;
        let memory = Arc::clone(&self.memory).try_acquire_many_owned(memory_mib).map_err(|_| {
            let left = self.memory.available_permits();
            Status::resource_exhausted(format!(
                "this host has {left} MiB left for VMs, not {memory_mib}"
            ))
        })?;
        Ok([place, memory])
    }

    pub(crate) async fn all_returned(&self) {
        drop(self.vms.acquire_many(self.limits.vms.into()).await);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_past_either_limit_is_refused_until_a_vm_ends() {
        let capacity = Capacity::new(Limits { vms: 2, memory_mib: 1024 });
        let refusal = |mib| capacity.take(mib).unwrap_err().message().to_owned();
        let first = capacity.take(512).unwrap();
        assert_eq!(refusal(513), "this host has 512 MiB left for VMs, not 513");
        let _second = capacity.take(256).unwrap();
        assert_eq!(refusal(256), "this host runs its limit of 2 VMs");
        drop(first);
        assert!(capacity.take(768).is_ok());
    }
}
