//! A software model of KVM's IOAPIC.

use rustix::io::Errno;

use crate::Result;
use crate::vcpu::Vcpu;

pub(crate) const ADDRESS: u64 = 0xfec0_0000;
const PINS: usize = 24;

const SELECT: u64 = 0x00;
const WINDOW: u64 = 0x10;
const VERSION: u32 = 1;
const FIRST_ENTRY: u32 = 0x10;

/// A level-triggered interrupt has been delivered, and not ended.
const IN_SERVICE: u64 = 1 << 14;
const LEVEL_TRIGGERED: u64 = 1 << 15;
const MASKED: u64 = 1 << 16;

#[derive(Default)]
pub(crate) struct IoApic {
    selected: u32,
    pins: [Pin; PINS],
}

struct Pin {
    entry: u64,
    is_high: bool,
}

impl Default for Pin {
    fn default() -> Self {
        Self { entry: MASKED, is_high: false }
    }
}

impl Pin {
    fn deliver(&mut self, has_risen: bool, vcpus: &mut [Vcpu]) {
        let is_level = self.entry & LEVEL_TRIGGERED != 0;
        let is_due =
            if is_level { self.is_high && self.entry & IN_SERVICE == 0 } else { has_risen };
        if is_due
            && self.entry & MASKED == 0
            && let Some(vcpu) = vcpus.iter_mut().find(|it| it.apic.is_addressed_by(self.entry))
        {
            vcpu.apic.receive(self.entry, is_level);
            self.entry |= u64::from(is_level) * IN_SERVICE;
        }
    }
}

impl IoApic {
    pub(crate) fn set_line(&mut self, pin: usize, is_high: bool, vcpus: &mut [Vcpu]) -> Result<()> {
        let pin = self.pins.get_mut(pin).ok_or(Errno::INVAL)?;
        let was_high = std::mem::replace(&mut pin.is_high, is_high);
        pin.deliver(is_high && !was_high, vcpus);
        Ok(())
    }

    pub(crate) fn end_interrupt(&mut self, vector: u8, vcpus: &mut [Vcpu]) {
        for pin in self.pins.iter_mut().filter(|pin| pin.entry as u8 == vector) {
            pin.entry &= !IN_SERVICE;
            pin.deliver(false, vcpus);
        }
    }

    /// Returns the register's value.
    pub(crate) fn access(&mut self, offset: u64, written: Option<u32>, vcpus: &mut [Vcpu]) -> u32 {
        match offset {
            SELECT => {
                self.selected = written.unwrap_or(self.selected);
                self.selected
            }
            WINDOW if self.selected == VERSION => (PINS as u32 - 1) << 16 | 0x11,
            WINDOW => self.access_entry(written, vcpus).unwrap_or(0),
            _ => 0,
        }
    }

    fn access_entry(&mut self, written: Option<u32>, vcpus: &mut [Vcpu]) -> Option<u32> {
        let half = self.selected.checked_sub(FIRST_ENTRY)?;
        let pin = self.pins.get_mut(half as usize / 2)?;
        let shift = half % 2 * 32;
        if let Some(value) = written {
            let entry = pin.entry & !(0xffff_ffff << shift) | u64::from(value) << shift;
            // Linux ends an interrupt by making its entry edge-triggered for a moment.
            let kept = if entry & LEVEL_TRIGGERED == 0 { 0 } else { pin.entry & IN_SERVICE };
            pin.entry = entry & !IN_SERVICE | kept;
            pin.deliver(false, vcpus);
        }
        Some((pin.entry >> shift) as u32)
    }
}
