//! Ends the VM, and tells the host why.

use sealroom_boot_layout::machine::{CONSOLE_PORT, EXIT_PORT, EXIT_REFUSED};
use sealroom_boot_layout::{Refusal, ghcb};

use crate::{cpu, plan};

pub(crate) fn refuse(reason: Refusal) -> ! {
    if plan().is_snp() {
        cpu::vmgexit(ghcb::terminate(reason));
    } else {
        print("sealroom stub: refused: ");
        print(reason.message());
        print("\n");
        cpu::write_port(EXIT_PORT, EXIT_REFUSED);
    }
    // The host may ignore either request.
    cpu::shut_down()
}

fn print(text: &str) {
    const LINE_STATUS: u16 = CONSOLE_PORT + 5;
    const ALL_SENT: u8 = 0x40;
    for byte in text.bytes() {
        cpu::write_port(CONSOLE_PORT, byte);
        // Bounded, so that a stuck console cannot keep the VM alive.
        for _ in 0..10_000 {
            if cpu::read_port(LINE_STATUS) & ALL_SENT != 0 {
                break;
            }
        }
    }
}

/// Ignores the details, which lets the linker drop them and the source paths in them.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    refuse(Refusal::Panic)
}
