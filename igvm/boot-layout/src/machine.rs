//! The devices that a guest gets from every backend (QEMU's emulation, KVM or SEV-SNP).

/// The most vCPUs.
pub const MAX_VCPUS: u32 = 64;

/// The local APIC of each vCPU.
pub const LOCAL_APIC: u32 = 0xfee0_0000;
/// The one IOAPIC.
pub const IO_APIC: u32 = 0xfec0_0000;

/// The console, a 16550 UART.
pub const CONSOLE_PORT: u16 = 0x3f8;
/// The console's interrupt.
pub const CONSOLE_IRQ: u32 = 4;

/// A write to this port ends the VM. It is ACPI's sleep control register.
pub const EXIT_PORT: u16 = 0x600;
/// ACPI's sleep status register, which needs no device behind it.
pub const SLEEP_STATUS_PORT: u16 = 0x601;
/// What the boot stub (the image's firmware) writes to [`EXIT_PORT`] when it refuses to boot.
pub const EXIT_REFUSED: u8 = 1;

/// The number of virtio-mmio slots. Those after [`SCRATCH_SLOT`] are spare.
pub const VIRTIO_SLOTS: u32 = 8;
/// The slot of the virtio-serial device.
pub const SERIAL_SLOT: u32 = 0;
/// The slot of the root disk.
pub const ROOT_SLOT: u32 = 1;
/// The slot of the scratch disk, if there is one.
pub const SCRATCH_SLOT: u32 = 2;
/// The bytes of registers in a slot.
pub const VIRTIO_SLOT_SIZE: u32 = 512;

/// The address of a slot's registers.
pub const fn virtio_address(slot: u32) -> u32 {
    0xfeb0_0000 + VIRTIO_SLOT_SIZE * slot
}

/// A slot's interrupt: level-triggered, active high.
pub const fn virtio_irq(slot: u32) -> u32 {
    5 + slot
}

/// The virtio-serial port that carries all of the guest's streams to the host, multiplexed.
pub const CHANNEL_PORT_NAME: &str = "sealroom.channel";
/// The virtio-serial port of the simulated security processor.
pub const SIMULATOR_PORT_NAME: &str = "sealroom.simulator";
