//! The fixed ACPI tables. They describe devices and hold no method, so no AML code ever runs.

use acpi_tables::fadt::{FADTBuilder, Flags};
use acpi_tables::gas::{AccessSize, AddressSpace, GAS};
use acpi_tables::madt::{
    EnabledStatus, IoApic, LocalInterruptController, MADT, ProcessorLocalApic,
};
use acpi_tables::rsdp::Rsdp;
use acpi_tables::sdt::Sdt;
use acpi_tables::xsdt::XSDT;
use acpi_tables::{Aml, aml};
use sealroom_boot_layout::machine::{
    CONSOLE_IRQ, CONSOLE_PORT, EXIT_PORT, IO_APIC, LOCAL_APIC, SLEEP_STATUS_PORT, VIRTIO_SLOT_SIZE,
    VIRTIO_SLOTS, virtio_address, virtio_irq,
};
use sealroom_boot_layout::memory::ACPI;

const OEM: [u8; 6] = *b"SEALRM";
const OEM_TABLE: [u8; 8] = *b"SEALROOM";
const OEM_REVISION: u32 = 1;

/// The tables as they lie from [`ACPI`] on.
pub(crate) fn tables(vcpus: u32) -> Vec<u8> {
    let mut bytes = vec![0; Rsdp::len()];
    let mut append = |table: &dyn Aml| {
        bytes.resize(bytes.len().next_multiple_of(16), 0);
        let address = ACPI + bytes.len() as u64;
        table.to_aml_bytes(&mut bytes);
        address
    };
    let dsdt = append(&dsdt());
    let mut xsdt = XSDT::new(OEM, OEM_TABLE, OEM_REVISION);
    xsdt.add_entry(append(&fadt(dsdt)));
    xsdt.add_entry(append(&madt(vcpus)));
    let rsdp = Rsdp::new(OEM, append(&xsdt));
    bytes[..Rsdp::len()].copy_from_slice(zerocopy::IntoBytes::as_bytes(&rsdp));
    bytes
}

fn fadt(dsdt: u64) -> impl Aml {
    const NO_VGA: u16 = 1 << 2;
    const NO_MSI: u16 = 1 << 3;
    const NO_CMOS_RTC: u16 = 1 << 5;
    let port = |port: u16| {
        let space = AddressSpace::SystemIo;
        GAS::new(space, 8, 0, AccessSize::ByteAccess, port.into())
    };
    let mut fadt = FADTBuilder::new(OEM, OEM_TABLE, OEM_REVISION)
        .dsdt_64(dsdt)
        .flag(Flags::HwReducedAcpi)
        // These two say that there is no fixed button.
        .flag(Flags::PwrButton)
        .flag(Flags::SlpButton);
    fadt.iapc_boot_arch = (NO_VGA | NO_MSI | NO_CMOS_RTC).into();
    fadt.sleep_control_reg = port(EXIT_PORT);
    fadt.sleep_status_reg = port(SLEEP_STATUS_PORT);
    fadt.finalize()
}

fn madt(vcpus: u32) -> impl Aml {
    let local_apic = LocalInterruptController::Address(LOCAL_APIC);
    let mut madt = MADT::new(OEM, OEM_TABLE, OEM_REVISION, local_apic);
    madt.add_structure(IoApic::new(0, IO_APIC, 0));
    for id in (0..=u8::MAX).take(vcpus as usize) {
        madt.add_structure(ProcessorLocalApic::new(id, id, EnabledStatus::Enabled));
    }
    madt
}

fn dsdt() -> impl Aml {
    const HEADER_SIZE: u32 = 36;
    let interrupt = |is_edge, number| aml::Interrupt::new(true, is_edge, false, false, number);
    let mut body = Vec::new();
    let mut device = |name: &str, hardware: &dyn Aml, unique: u32, resources: Vec<&dyn Aml>| {
        let hardware = aml::Name::new("_HID".into(), hardware);
        let unique = aml::Name::new("_UID".into(), &unique);
        let resources = aml::Name::new("_CRS".into(), &aml::ResourceTemplate::new(resources));
        let path = aml::Path::new(&format!("\\_SB_.{name}"));
        aml::Device::new(path, vec![&hardware, &unique, &resources]).to_aml_bytes(&mut body);
    };

    let ports = aml::IO::new(CONSOLE_PORT, CONSOLE_PORT, 1, 8);
    let irq = interrupt(true, CONSOLE_IRQ);
    let uart = aml::EISAName::new("PNP0501");
    device("COM1", &uart, 0, vec![&ports, &irq]);
    for slot in 0..VIRTIO_SLOTS {
        let registers = aml::Memory32Fixed::new(true, virtio_address(slot), VIRTIO_SLOT_SIZE);
        let irq = interrupt(false, virtio_irq(slot));
        let name = format!("VR{slot:02}");
        device(&name, &"LNRO0005", slot, vec![&registers, &irq]);
    }
    // Without this sleep state Linux halts when asked to power off.
    aml::Name::new("_S5_".into(), &aml::Package::new(vec![&5_u8])).to_aml_bytes(&mut body);

    let mut dsdt = Sdt::new(*b"DSDT", HEADER_SIZE, 2, OEM, OEM_TABLE, OEM_REVISION);
    dsdt.append_slice(&body);
    dsdt
}
