//! The 16550 console. It has no input.

use std::io::{self, Write};

use vm_superio::serial::NoEvents;
use vm_superio::{Serial, Trigger};

/// Past this, output is dropped here, so that a flood costs hostd nothing.
const MAX_BYTES: usize = 4 << 20;

pub(crate) struct Console<W: Write, F: Fn() -> io::Result<()>>(
    Serial<Interrupt<F>, NoEvents, Bounded<W>>,
);

struct Interrupt<F>(F);

impl<F: Fn() -> io::Result<()>> Trigger for Interrupt<F> {
    type E = io::Error;

    fn trigger(&self) -> io::Result<()> {
        (self.0)()
    }
}

struct Bounded<W> {
    output: W,
    room: usize,
}

impl<W: Write> Write for Bounded<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let kept = bytes.len().min(self.room);
        self.room -= kept;
        self.output.write_all(&bytes[..kept]).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

impl<W: Write, F: Fn() -> io::Result<()>> Console<W, F> {
    pub(crate) fn new(output: W, interrupt: F) -> Self {
        Self(Serial::new(Interrupt(interrupt), Bounded { output, room: MAX_BYTES }))
    }

    pub(crate) fn read(&mut self, register: u8) -> u8 {
        self.0.read(register)
    }

    pub(crate) fn write(&mut self, register: u8, value: u8) -> anyhow::Result<()> {
        self.0
            .write(register, value)
            .map_err(|error| anyhow::anyhow!("the console failed: {error}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_off() {
        let mut output = Vec::new();
        let mut console = Console::new(&mut output, || Ok(()));
        (0..MAX_BYTES + 100).for_each(|_| console.write(0, b'x').unwrap());
        drop(console);
        assert_eq!(output.len(), MAX_BYTES);
    }
}
