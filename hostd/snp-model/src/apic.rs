//! A software model of KVM's local APIC, in xAPIC mode.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::vcpu::Vcpu;
use crate::vm::Vm;

pub(crate) const ADDRESS: u64 = 0xfee0_0000;

// Registers, by their offset in units of 16 bytes.
const ID: usize = 0x02;
const VERSION: usize = 0x03;
const TASK_PRIORITY: usize = 0x08;
const END_OF_INTERRUPT: usize = 0x0b;
const LOGICAL_DESTINATION: usize = 0x0d;
const DESTINATION_FORMAT: usize = 0x0e;
const SPURIOUS: usize = 0x0f;
const IN_SERVICE: usize = 0x10;
const TRIGGER_MODE: usize = 0x18;
const REQUESTED: usize = 0x20;
const ERROR_STATUS: usize = 0x28;
const COMMAND_LOW: usize = 0x30;
const COMMAND_HIGH: usize = 0x31;
const TIMER: usize = 0x32;
const INITIAL_COUNT: usize = 0x38;
const CURRENT_COUNT: usize = 0x39;
const DIVIDER: usize = 0x3e;

const MASKED: u32 = 1 << 16;
const PERIODIC: u32 = 1 << 17;
const LOGICAL: u64 = 1 << 11;
const NMI: u64 = 4;

pub(crate) struct Apic {
    registers: [u32; 64],
    requested: BTreeSet<u8>,
    in_service: BTreeSet<u8>,
    level_triggered: BTreeSet<u8>,
    deadline: Option<Instant>,
    pub(crate) has_nmi: bool,
}

impl Apic {
    pub(crate) fn new(id: u8) -> Self {
        let mut registers = [0; 64];
        registers[ID] = u32::from(id) << 24;
        registers[VERSION] = 0x5_0014;
        registers[DESTINATION_FORMAT] = u32::MAX;
        registers[SPURIOUS] = 0xff;
        registers[TIMER..INITIAL_COUNT].fill(MASKED);
        Self {
            registers,
            requested: BTreeSet::new(),
            in_service: BTreeSet::new(),
            level_triggered: BTreeSet::new(),
            deadline: None,
            has_nmi: false,
        }
    }

    /// When its timer next fires.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// The interrupt that the vCPU would take now.
    pub(crate) fn pending(&mut self) -> Option<u8> {
        if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            let timer = self.registers[TIMER];
            if timer & MASKED == 0 {
                self.request(timer as u8, false);
            }
            self.deadline = self.next_deadline().filter(|_| timer & PERIODIC != 0);
        }
        let busy =
            self.in_service.last().copied().unwrap_or(0).max(self.registers[TASK_PRIORITY] as u8);
        self.requested.last().copied().filter(|vector| vector >> 4 > busy >> 4)
    }

    pub(crate) fn acknowledge(&mut self, vector: u8) {
        self.requested.remove(&vector);
        self.in_service.insert(vector);
    }

    fn request(&mut self, vector: u8, is_level: bool) {
        self.requested.insert(vector);
        if is_level {
            self.level_triggered.insert(vector);
        } else {
            self.level_triggered.remove(&vector);
        }
    }

    /// An inter-processor interrupt and an IOAPIC's entry have the same layout.
    pub(crate) fn is_addressed_by(&self, message: u64) -> bool {
        let destination = (message >> 56) as u32;
        if message & LOGICAL != 0 {
            return destination & self.registers[LOGICAL_DESTINATION] >> 24 != 0;
        }
        [self.registers[ID] >> 24, 0xff].contains(&destination)
    }

    pub(crate) fn receive(&mut self, message: u64, is_level: bool) {
        match message >> 8 & 7 {
            0 | 1 => self.request(message as u8, is_level),
            NMI => self.has_nmi = true,
            // An SEV-SNP vCPU starts from a VMSA (its saved register state), and not on a signal.
            _ => {}
        }
    }

    /// The bus runs at 1 GHz.
    fn tick(&self) -> Duration {
        let divider = self.registers[DIVIDER];
        Duration::from_nanos(1 << (((divider & 3 | divider >> 1 & 4) + 1) & 7))
    }

    fn next_deadline(&self) -> Option<Instant> {
        let count = self.registers[INITIAL_COUNT];
        (count != 0).then(|| Instant::now() + self.tick() * count)
    }

    fn read(&self, register: usize) -> u32 {
        let word = |vectors: &BTreeSet<u8>| {
            let within = vectors.iter().filter(|vector| usize::from(*vector / 32) == register % 8);
            within.fold(0, |bits, vector| bits | 1 << (vector % 32))
        };
        match register {
            IN_SERVICE..TRIGGER_MODE => word(&self.in_service),
            TRIGGER_MODE..REQUESTED => word(&self.level_triggered),
            REQUESTED..ERROR_STATUS => word(&self.requested),
            CURRENT_COUNT => self.deadline.map_or(0, |deadline| {
                ((deadline - Instant::now()).as_nanos() / self.tick().as_nanos()) as u32
            }),
            _ => self.registers[register],
        }
    }
}

impl Vm {
    /// Returns the register's value.
    pub(crate) fn access_apic(&mut self, index: usize, offset: u64, written: Option<u32>) -> u32 {
        let apic = &mut self.vcpus[index].apic;
        let register = offset as usize / 16 % apic.registers.len();
        let Some(value) = written else { return apic.read(register) };
        apic.registers[register] = value;
        match register {
            INITIAL_COUNT => apic.deadline = apic.next_deadline(),
            END_OF_INTERRUPT => {
                if let Some(vector) = apic.in_service.pop_last() {
                    self.io_apic.end_interrupt(vector, &mut self.vcpus);
                }
            }
            COMMAND_LOW => {
                let message = u64::from(apic.registers[COMMAND_HIGH]) << 32 | u64::from(value);
                send(message, index, &mut self.vcpus);
            }
            _ => {}
        }
        value
    }
}

fn send(message: u64, sender: usize, vcpus: &mut [Vcpu]) {
    for (index, Vcpu { apic, .. }) in vcpus.iter_mut().enumerate() {
        let is_addressed = match message >> 18 & 3 {
            0 => apic.is_addressed_by(message),
            1 => index == sender,
            2 => true,
            _ => index != sender,
        };
        if is_addressed {
            apic.receive(message, false);
        }
    }
}
