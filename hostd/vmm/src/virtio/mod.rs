//! virtio 1.2 devices over MMIO. They reach only guest memory, through checked accesses, and do a
//! bounded amount of work for each notification.

mod block;
mod chain;
mod serial;
#[cfg(test)]
mod tests;
mod transport;

use virtio_queue::Queue;
use vm_memory::GuestMemoryMmap;

pub(crate) use self::block::Block;
pub(crate) use self::serial::Serial;
pub(crate) use self::transport::{QUEUE_NOTIFY, Transport, read_empty_slot};

const QUEUE_SIZE: u16 = 128;

/// Something that no honest driver does, or a failure of the host's. Either ends the VM.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("the guest sent {0}")]
    Guest(&'static str),
    #[error("the guest's queue is broken: {0}")]
    Queue(#[from] virtio_queue::Error),
    #[error("the guest named memory that it does not have: {0}")]
    Memory(#[from] vm_memory::GuestMemoryError),
    #[error(transparent)]
    Host(#[from] std::io::Error),
}

pub(crate) trait Device {
    const ID: u32;

    fn features(&self) -> u64;
    fn queue_count(&self) -> usize;
    fn config(&self) -> Vec<u8>;
    fn reset(&mut self) {}
    /// Serves what the queues hold, at most one round of each.
    fn work(&mut self, queues: &mut [Queue], memory: &GuestMemoryMmap) -> Result<(), Fault>;
}
