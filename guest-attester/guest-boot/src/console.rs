//! The serial console, which the host can read and type on.

use std::fs::File;

use rustix::termios::{self, ControlModes, InputModes, LocalModes, OptionalActions};

use crate::error::{BootError, Step};
use crate::{devices, require_init, settings};

/// Keeps the kernel's messages from the console for good. Call it before any secret arrives: an
/// oops prints registers, and a crashing program its name.
pub fn silence_console() -> Result<(), BootError> {
    require_init()?;
    settings::write("/sys/module/printk/parameters/ignore_loglevel", "N")?;
    // Only messages below the level are shown, so 0 hides even a panic. It is also the one level
    // that an oops or a panic does not raise (`console_verbose`).
    settings::write("/proc/sys/kernel/printk", "0")
}

/// Turns the console's receiver off, and takes standard input from it.
pub(crate) fn refuse_input() -> Result<(), BootError> {
    let console = rustix::stdio::stdin();
    if termios::isatty(console) {
        let mut modes = termios::tcgetattr(console).step("read the console's modes")?;
        modes.control_modes -= ControlModes::CREAD;
        modes.input_modes = InputModes::IGNBRK;
        modes.local_modes = LocalModes::empty();
        termios::tcsetattr(console, OptionalActions::Flush, &modes)
            .step("turn console input off")?;
    }
    let null = File::open(devices::node("null")).step("open the null device")?;
    rustix::stdio::dup2_stdin(null).step("replace standard input")
}
