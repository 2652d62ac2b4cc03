//! One request's buffers. Its descriptors are read once, so the guest cannot change them after the check.

use virtio_queue::{Queue, QueueOwnedT, QueueT};
use vm_memory::{Bytes, GuestAddress, GuestMemory, GuestMemoryMmap, Permissions};

use super::{Fault, QUEUE_SIZE};

pub(super) const MAX_BYTES: usize = 16 << 20;

pub(super) type Buffer = (GuestAddress, usize);

pub(super) struct Chain {
    head: u16,
    pub(super) readable: Vec<Buffer>,
    pub(super) writable: Vec<Buffer>,
}

impl Chain {
    /// The next request, if there is one.
    pub(super) fn take(queue: &mut Queue, memory: &GuestMemoryMmap) -> Result<Option<Self>, Fault> {
        if !queue.ready() {
            return Ok(None);
        }
        let Some(descriptors) = queue.iter(memory)?.next() else { return Ok(None) };
        let mut chain =
            Self { head: descriptors.head_index(), readable: Vec::new(), writable: Vec::new() };
        let mut has_ended = false;
        let mut total = 0;
        for descriptor in descriptors.take(QUEUE_SIZE.into()) {
            let address = descriptor.addr();
            let length = descriptor.len() as usize;
            total += length;
            if total > MAX_BYTES {
                return Err(Fault::Guest("a request of more than 16 MiB"));
            }
            if !memory.check_range(address, length, Permissions::ReadWrite) {
                return Err(Fault::Guest("a buffer outside its memory"));
            }
            let side =
                if descriptor.is_write_only() { &mut chain.writable } else { &mut chain.readable };
            side.extend((length > 0).then_some((address, length)));
            has_ended = !descriptor.has_next();
        }
        if has_ended {
            Ok(Some(chain))
        } else {
            Err(Fault::Guest("a chain of descriptors that loops or breaks off"))
        }
    }

    /// The readable bytes, which must be no more than `limit`.
    pub(super) fn read(&self, memory: &GuestMemoryMmap, limit: usize) -> Result<Vec<u8>, Fault> {
        if size(&self.readable) > limit {
            return Err(Fault::Guest("a message that is too long"));
        }
        self.read_start(memory, limit)
    }

    /// The first `count` readable bytes, or all if they are fewer.
    pub(super) fn read_start(
        &self,
        memory: &GuestMemoryMmap,
        count: usize,
    ) -> Result<Vec<u8>, Fault> {
        let mut bytes = Vec::new();
        for (address, length) in &self.readable {
            let start = bytes.len();
            bytes.resize(count.min(start + length), 0);
            if bytes.len() > start {
                memory.read_slice(&mut bytes[start..], *address)?;
            }
        }
        Ok(bytes)
    }

    /// Writes as much of `bytes` as fits, and returns how much that is.
    pub(super) fn write(&self, memory: &GuestMemoryMmap, bytes: &[u8]) -> Result<usize, Fault> {
        let mut written = 0;
        for (address, length) in &self.writable {
            let piece = &bytes[written..bytes.len().min(written + length)];
            if !piece.is_empty() {
                memory.write_slice(piece, *address)?;
            }
            written += piece.len();
        }
        Ok(written)
    }

    pub(super) fn finish(
        self,
        queue: &mut Queue,
        memory: &GuestMemoryMmap,
        written: usize,
    ) -> Result<(), Fault> {
        Ok(queue.add_used(memory, self.head, written.try_into().unwrap_or(u32::MAX))?)
    }
}

pub(super) fn size(buffers: &[Buffer]) -> usize {
    buffers.iter().map(|(_, length)| length).sum()
}
