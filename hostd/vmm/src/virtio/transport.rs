//! The registers of virtio-mmio, version 2.

use virtio_queue::{Queue, QueueT};
use vm_memory::GuestMemoryMmap;

use super::{Device, Fault, QUEUE_SIZE};

const MAGIC: u64 = 0x00;
const VERSION: u64 = 0x04;
const DEVICE_ID: u64 = 0x08;
const DEVICE_FEATURES: u64 = 0x10;
const DEVICE_FEATURES_SELECT: u64 = 0x14;
const DRIVER_FEATURES: u64 = 0x20;
const DRIVER_FEATURES_SELECT: u64 = 0x24;
const QUEUE_SELECT: u64 = 0x30;
const QUEUE_SIZE_MAX: u64 = 0x34;
const QUEUE_SIZE_CHOSEN: u64 = 0x38;
const QUEUE_READY: u64 = 0x44;
/// KVM turns a write here into an event, so it never arrives.
pub(crate) const QUEUE_NOTIFY: u64 = 0x50;
const INTERRUPT_STATUS: u64 = 0x60;
const INTERRUPT_ACKNOWLEDGE: u64 = 0x64;
const STATUS: u64 = 0x70;
const DESCRIPTORS: u64 = 0x80;
const AVAILABLE_RING: u64 = 0x90;
const USED_RING: u64 = 0xa0;
const CONFIG: u64 = 0x100;

const DRIVER_OK: u32 = 4;
const FEATURES_OK: u32 = 8;
const VERSION_1: u64 = 1 << 32;
/// Has the guest pass its data through shared memory. Without it an SEV-SNP guest refuses the device.
const ACCESS_PLATFORM: u64 = 1 << 33;

pub(crate) struct Transport<D> {
    device: D,
    queues: Vec<Queue>,
    registers: Registers,
}

#[derive(Default)]
struct Registers {
    status: u32,
    offered_half: u32,
    accepted_half: u32,
    accepted: [u32; 2],
    queue: usize,
    is_interrupting: bool,
}

/// A slot with device ID 0 has no device.
pub(crate) fn read_empty_slot(offset: u64, bytes: &mut [u8]) {
    let value = match offset {
        MAGIC => u32::from_le_bytes(*b"virt"),
        VERSION => 2,
        _ => 0,
    };
    answer(bytes, &value.to_le_bytes());
}

fn answer(bytes: &mut [u8], value: &[u8]) {
    bytes.fill(0);
    bytes.iter_mut().zip(value).for_each(|(byte, value)| *byte = *value);
}

impl<D: Device> Transport<D> {
    fn offered(&self) -> u64 {
        self.device.features() | VERSION_1 | ACCESS_PLATFORM
    }

    pub(crate) fn new(device: D) -> Result<Self, Fault> {
        let queues =
            (0..device.queue_count()).map(|_| Queue::new(QUEUE_SIZE)).collect::<Result<_, _>>()?;
        Ok(Self { device, queues, registers: Registers::default() })
    }

    pub(crate) fn device(&self) -> &D {
        &self.device
    }

    pub(crate) fn is_interrupting(&self) -> bool {
        self.registers.is_interrupting
    }

    pub(crate) fn read(&self, offset: u64, bytes: &mut [u8]) {
        let registers = &self.registers;
        let queue = self.queues.get(self.registers.queue);
        let value: u32 = match offset {
            DEVICE_ID => D::ID,
            DEVICE_FEATURES => {
                halves(self.offered()).get(registers.offered_half as usize).copied().unwrap_or(0)
            }
            QUEUE_SIZE_MAX => queue.map_or(0, Queue::max_size).into(),
            QUEUE_READY => queue.is_some_and(Queue::ready).into(),
            INTERRUPT_STATUS => registers.is_interrupting.into(),
            STATUS => registers.status,
            CONFIG.. => {
                let start = usize::try_from(offset - CONFIG).unwrap_or(usize::MAX);
                return answer(bytes, self.device.config().get(start..).unwrap_or_default());
            }
            _ => return read_empty_slot(offset, bytes),
        };
        answer(bytes, &value.to_le_bytes());
    }

    pub(crate) fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        let Ok(value) = bytes.try_into().map(u32::from_le_bytes) else { return Ok(()) };
        let registers = &mut self.registers;
        match offset {
            DEVICE_FEATURES_SELECT => registers.offered_half = value,
            DRIVER_FEATURES_SELECT => registers.accepted_half = value,
            DRIVER_FEATURES => registers
                .accepted
                .get_mut(registers.accepted_half as usize)
                .into_iter()
                .for_each(|half| *half = value),
            QUEUE_SELECT => registers.queue = value as usize,
            INTERRUPT_ACKNOWLEDGE => registers.is_interrupting &= value & 1 == 0,
            STATUS => self.set_status(value),
            _ => return self.set_up_queue(offset, value),
        }
        Ok(())
    }

    fn set_status(&mut self, status: u32) {
        if status == 0 {
            self.registers = Registers::default();
            self.queues.iter_mut().for_each(Queue::reset);
            return self.device.reset();
        }
        let [low, high] = self.registers.accepted.map(u64::from);
        let accepted = high << 32 | low;
        let is_agreed = accepted & !self.offered() == 0 && accepted & VERSION_1 != 0;
        self.registers.status =
            if is_agreed { status } else { status & !(FEATURES_OK | DRIVER_OK) };
    }

    /// A queue in use keeps its size and its addresses.
    fn set_up_queue(&mut self, offset: u64, value: u32) -> Result<(), Fault> {
        let Some(queue) = self.queues.get_mut(self.registers.queue) else { return Ok(()) };
        let (low, high) = if offset & 4 == 0 { (Some(value), None) } else { (None, Some(value)) };
        match (offset, offset & !4) {
            (QUEUE_READY, _) => queue.set_ready(value == 1),
            _ if queue.ready() => {}
            (QUEUE_SIZE_CHOSEN, _) => queue.try_set_size(value.try_into().unwrap_or(0))?,
            (_, DESCRIPTORS) => queue.set_desc_table_address(low, high),
            (_, AVAILABLE_RING) => queue.set_avail_ring_address(low, high),
            (_, USED_RING) => queue.set_used_ring_address(low, high),
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn work(&mut self, memory: &GuestMemoryMmap) -> Result<(), Fault> {
        if self.registers.status & DRIVER_OK == 0 {
            // The device may have buffered bytes under an earlier status, and would otherwise ask
            // for work for ever.
            self.device.reset();
            return Ok(());
        }
        if self.queues.iter().any(|queue| queue.ready() && !queue.is_valid(memory)) {
            return Err(Fault::Guest("a queue outside its memory"));
        }
        let used = |queues: &[Queue]| queues.iter().map(Queue::next_used).collect::<Vec<_>>();
        let before = used(&self.queues);
        self.device.work(&mut self.queues, memory)?;
        self.registers.is_interrupting |= used(&self.queues) != before;
        Ok(())
    }
}

fn halves(value: u64) -> [u32; 2] {
    zerocopy::transmute!(value)
}
