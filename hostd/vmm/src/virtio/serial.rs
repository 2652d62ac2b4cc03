//! virtio-serial: named ports, each joined to a socket. Port 0 is the console's by convention, and absent.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use rustix::event::PollFlags;
use virtio_queue::Queue;
use vm_memory::GuestMemoryMmap;

use super::chain::Chain;
use super::{Device, Fault, QUEUE_SIZE};

const CONTROL_TO_GUEST: usize = 2;
const CONTROL_FROM_GUEST: usize = 3;
const FIRST_PORT_QUEUE: usize = 4;

const DEVICE_READY: u16 = 0;
const PORT_ADD: u16 = 1;
const PORT_READY: u16 = 3;
const PORT_OPEN: u16 = 6;
const PORT_NAME: u16 = 7;

/// Linux writes 32 KiB at most.
const MAX_WRITE_BYTES: usize = 128 << 10;
const READ_BYTES: usize = 64 << 10;
const MAX_WAITING_MESSAGES: usize = 32;

pub(crate) struct Serial {
    ports: Vec<Port>,
    to_guest: VecDeque<Vec<u8>>,
}

/// Each direction buffers one chunk, so a side that stops reading only blocks its writer.
struct Port {
    name: &'static str,
    socket: UnixStream,
    /// Linux drops what arrives at a port that nobody has open.
    is_open: bool,
    inward: VecDeque<u8>,
    outward: VecDeque<u8>,
    has_sent: bool,
}

impl Serial {
    pub(crate) fn new(
        ports: impl IntoIterator<Item = (&'static str, UnixStream)>,
    ) -> io::Result<Self> {
        let port = |(name, socket): (_, UnixStream)| {
            socket.set_nonblocking(true)?;
            Ok(Port {
                name,
                socket,
                is_open: false,
                inward: VecDeque::new(),
                outward: VecDeque::new(),
                has_sent: false,
            })
        };
        Ok(Self {
            ports: ports.into_iter().map(port).collect::<io::Result<_>>()?,
            to_guest: VecDeque::new(),
        })
    }

    pub(crate) fn sockets(&self) -> io::Result<Vec<UnixStream>> {
        self.ports.iter().map(|port| port.socket.try_clone()).collect()
    }

    /// Whether the guest has written to the first port, which is its channel to hostd.
    pub(crate) fn has_greeted(&self) -> bool {
        self.ports.first().is_some_and(|port| port.has_sent)
    }

    /// What to wait for on each of [`Self::sockets`].
    pub(crate) fn interests(&self) -> Vec<PollFlags> {
        let interest = |port: &Port| {
            let mut flags = PollFlags::empty();
            flags.set(PollFlags::IN, port.is_open && port.inward.is_empty());
            flags.set(PollFlags::OUT, !port.outward.is_empty());
            flags
        };
        self.ports.iter().map(interest).collect()
    }

    fn handle_control(&mut self, message: &[u8]) -> Result<(), Fault> {
        let &[a, b, c, d, event_low, event_high, value_low, value_high] = message else {
            return Err(Fault::Guest("a control message that is not 8 bytes long"));
        };
        let id = u32::from_le_bytes([a, b, c, d]);
        let is_set = [value_low, value_high] != [0, 0];
        let message = |id: u32, event: u16, rest: &str| {
            [&id.to_le_bytes()[..], &event.to_le_bytes(), &[1, 0], rest.as_bytes()].concat()
        };
        let count = self.ports.len();
        match (
            u16::from_le_bytes([event_low, event_high]),
            self.ports.get_mut((id as usize).wrapping_sub(1)),
        ) {
            (DEVICE_READY, _) if is_set => {
                self.to_guest.extend((1..).take(count).map(|id| message(id, PORT_ADD, "")))
            }
            // The guest finds a port by its name, and would read the end of one that is not open yet.
            (PORT_READY, Some(port)) if is_set => self
                .to_guest
                .extend([message(id, PORT_OPEN, ""), message(id, PORT_NAME, port.name)]),
            (PORT_OPEN, Some(port)) => port.is_open = is_set,
            _ => {}
        }
        if self.to_guest.len() > MAX_WAITING_MESSAGES {
            return Err(Fault::Guest("control messages whose answers it does not take"));
        }
        Ok(())
    }
}

impl Port {
    fn receive(&mut self, queue: &mut Queue, memory: &GuestMemoryMmap) -> Result<(), Fault> {
        for _ in 0..QUEUE_SIZE {
            if self.is_open && self.inward.is_empty() {
                let mut bytes = [0; READ_BYTES];
                let count = unless_blocked(self.socket.read(&mut bytes))?;
                self.inward.extend(&bytes[..count]);
            }
            if self.inward.is_empty() {
                break;
            }
            let Some(chain) = Chain::take(queue, memory)? else { break };
            let written = chain.write(memory, self.inward.make_contiguous())?;
            self.inward.drain(..written);
            chain.finish(queue, memory, written)?;
        }
        Ok(())
    }

    fn send(&mut self, queue: &mut Queue, memory: &GuestMemoryMmap) -> Result<(), Fault> {
        for _ in 0..=QUEUE_SIZE {
            if !self.outward.is_empty() {
                let count = unless_blocked(self.socket.write(self.outward.make_contiguous()))?;
                self.outward.drain(..count);
            }
            if !self.outward.is_empty() {
                break;
            }
            let Some(chain) = Chain::take(queue, memory)? else { break };
            self.outward = chain.read(memory, MAX_WRITE_BYTES)?.into();
            self.has_sent = true;
            chain.finish(queue, memory, 0)?;
        }
        Ok(())
    }
}

fn unless_blocked(outcome: io::Result<usize>) -> io::Result<usize> {
    match outcome {
        Ok(0) => {
            Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the other end of a port has gone"))
        }
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(0),
        outcome => outcome,
    }
}

impl Device for Serial {
    const ID: u32 = 3;

    /// MULTIPORT.
    fn features(&self) -> u64 {
        1 << 1
    }

    fn queue_count(&self) -> usize {
        FIRST_PORT_QUEUE + 2 * self.ports.len()
    }

    fn config(&self) -> Vec<u8> {
        let count = u32::try_from(self.ports.len() + 1).unwrap_or(u32::MAX);
        [[0; 4], count.to_le_bytes()].concat()
    }

    fn reset(&mut self) {
        self.to_guest.clear();
        for port in &mut self.ports {
            port.is_open = false;
            port.inward.clear();
            port.outward.clear();
        }
    }

    fn work(&mut self, queues: &mut [Queue], memory: &GuestMemoryMmap) -> Result<(), Fault> {
        for _ in 0..QUEUE_SIZE {
            let Some(chain) = Chain::take(&mut queues[CONTROL_FROM_GUEST], memory)? else { break };
            self.handle_control(&chain.read(memory, 8)?)?;
            chain.finish(&mut queues[CONTROL_FROM_GUEST], memory, 0)?;
        }
        while let Some(message) = self.to_guest.front()
            && let Some(chain) = Chain::take(&mut queues[CONTROL_TO_GUEST], memory)?
        {
            let written = chain.write(memory, message)?;
            chain.finish(&mut queues[CONTROL_TO_GUEST], memory, written)?;
            self.to_guest.pop_front();
        }
        for (port, [inward, outward]) in
            self.ports.iter_mut().zip(queues[FIRST_PORT_QUEUE..].as_chunks_mut().0)
        {
            port.receive(inward, memory)?;
            port.send(outward, memory)?;
        }
        Ok(())
    }
}
