//! A disk. It has no flush, since a scratch disk never outlives its VM.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};

use virtio_queue::Queue;
use vm_memory::{Address, Bytes, GuestMemoryMmap};

use super::chain::{self, Buffer, Chain};
use super::{Device, Fault, QUEUE_SIZE};

const SECTOR_BYTES: u64 = 512;
const HEADER_BYTES: usize = 16;
/// A full chain of these stays within [`chain::MAX_BYTES`].
const MAX_SEGMENT_BYTES: u32 = 64 << 10;

const READ: u32 = 0;
const WRITE: u32 = 1;
const OK: u8 = 0;
const IO_ERROR: u8 = 1;
const UNSUPPORTED: u8 = 2;

pub(crate) struct Block {
    file: File,
    sectors: u64,
    is_writable: bool,
}

impl Block {
    pub(crate) fn new(file: File, is_writable: bool) -> io::Result<Self> {
        Ok(Self { sectors: file.metadata()?.len() / SECTOR_BYTES, file, is_writable })
    }

    /// Returns how many bytes it wrote to the guest.
    fn serve(&mut self, chain: &mut Chain, memory: &GuestMemoryMmap) -> Result<usize, Fault> {
        let header: Option<[u8; HEADER_BYTES]> =
            chain.read_start(memory, HEADER_BYTES)?.try_into().ok();
        let (Some(header), Some((last, length))) = (header, chain.writable.last_mut()) else {
            return Err(Fault::Guest("a disk request with no header or no place for its status"));
        };
        *length -= 1;
        let status_address = last.unchecked_add(*length as u64);
        let [kind, ..]: [u32; 4] = zerocopy::transmute!(header);
        let [_, sector]: [u64; 2] = zerocopy::transmute!(header);
        let status = match kind {
            READ if self.read(sector, &chain.writable, memory).is_some() => OK,
            WRITE if self.is_writable && self.write(sector, &chain.readable, memory).is_some() => {
                OK
            }
            READ | WRITE => IO_ERROR,
            _ => UNSUPPORTED,
        };
        memory.write_obj(status, status_address)?;
        Ok(1 + if (kind, status) == (READ, OK) { chain::size(&chain.writable) } else { 0 })
    }

    /// Fails unless `size` bytes from there are whole sectors of the disk.
    fn seek(&mut self, sector: u64, size: usize) -> Option<()> {
        sector
            .checked_add(size as u64 / SECTOR_BYTES)
            .filter(|end| *end <= self.sectors && (size as u64).is_multiple_of(SECTOR_BYTES))?;
        self.file.seek(SeekFrom::Start(sector * SECTOR_BYTES)).ok().map(drop)
    }

    /// `buffers` start with the request's header.
    fn write(&mut self, sector: u64, buffers: &[Buffer], memory: &GuestMemoryMmap) -> Option<()> {
        self.seek(sector, chain::size(buffers).checked_sub(HEADER_BYTES)?)?;
        let mut header = HEADER_BYTES;
        for (address, length) in buffers {
            let skipped = header.min(*length);
            header -= skipped;
            if skipped < *length {
                memory
                    .write_all_volatile_to(
                        address.unchecked_add(skipped as u64),
                        &mut self.file,
                        length - skipped,
                    )
                    .ok()?;
            }
        }
        Some(())
    }

    fn read(&mut self, sector: u64, buffers: &[Buffer], memory: &GuestMemoryMmap) -> Option<()> {
        self.seek(sector, chain::size(buffers))?;
        let mut buffers = buffers.iter().filter(|(_, length)| *length > 0);
        buffers
            .try_for_each(|(address, length)| {
                memory.read_exact_volatile_from(*address, &mut self.file, *length)
            })
            .ok()
    }
}

impl Device for Block {
    const ID: u32 = 2;

    /// SIZE_MAX, SEG_MAX and RO.
    fn features(&self) -> u64 {
        1 << 1 | 1 << 2 | u64::from(!self.is_writable) << 5
    }

    fn queue_count(&self) -> usize {
        1
    }

    fn config(&self) -> Vec<u8> {
        // The header and the status take a descriptor each.
        let segments = u32::from(QUEUE_SIZE) - 2;
        [&self.sectors.to_le_bytes()[..], &MAX_SEGMENT_BYTES.to_le_bytes(), &segments.to_le_bytes()]
            .concat()
    }

    fn work(&mut self, queues: &mut [Queue], memory: &GuestMemoryMmap) -> Result<(), Fault> {
        let queue = &mut queues[0];
        for _ in 0..QUEUE_SIZE {
            let Some(mut chain) = Chain::take(queue, memory)? else { break };
            let written = self.serve(&mut chain, memory)?;
            chain.finish(queue, memory, written)?;
        }
        Ok(())
    }
}
