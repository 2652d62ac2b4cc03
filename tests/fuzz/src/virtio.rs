//! The VMM's devices under a hostile driver. The input is a list of steps, of 20 bytes each.

use std::io::Write;
use std::os::unix::net::UnixStream;

use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

use crate::borrowed::virtio::{Block, Device, Serial, Transport};
use crate::{Target, split_selector, with_selector};

const MEMORY_BYTES: usize = 1 << 16;
const DATA: u16 = 0x8000;
const STATUS: u64 = 0x70;

/// Queue n has its descriptors at 0x1000·n, and its two rings 0x800 and 0xa00 above.
fn table(queue: u16) -> u16 {
    0x1000 * queue
}

fn play<D: Device>(device: D, steps: &[u8]) -> bool {
    let memory = GuestMemoryMmap::from_ranges(&[(GuestAddress(0), MEMORY_BYTES)]).unwrap();
    let queues = u16::try_from(device.queue_count()).unwrap();
    let mut device = Transport::new(device).unwrap();
    let mut set =
        |offset, value: u16| device.write(offset, &u32::from(value).to_le_bytes()).unwrap();
    set(0x24, 1);
    set(0x20, 3);
    for (queue, table) in (0..queues).map(|queue| (queue, table(queue))) {
        let registers = [
            (0x30, queue),
            (0x38, 128),
            (0x80, table),
            (0x90, table + 0x800),
            (0xa0, table + 0xa00),
            (0x44, 1),
        ];
        registers.into_iter().for_each(|(offset, value)| set(offset, value));
    }
    set(STATUS, 15);

    // The driver goes on after a fault, which is more than a real guest could.
    let mut is_valid = true;
    for [kind, size, low, high, bytes @ ..] in steps.as_chunks::<20>().0 {
        let address = u16::from_le_bytes([*low, *high]);
        let part = &bytes[..usize::from(size % 17)];
        match kind % 4 {
            0 => drop(memory.write(part, GuestAddress(address.into()))),
            1 => is_valid &= device.work(&memory).is_ok(),
            2 => is_valid &= device.write((address % 512).into(), part).is_ok(),
            _ => device.read((address % 512).into(), &mut part.to_vec()),
        }
    }
    device.write(STATUS, &[0; 4]).unwrap();
    assert!(device.work(&memory).is_ok() && !device.is_interrupting());
    is_valid
}

fn put(address: u16, bytes: &[u8]) -> Vec<u8> {
    let mut step =
        [&[0, bytes.len().try_into().unwrap()][..], &address.to_le_bytes(), bytes].concat();
    step.resize(20, 0);
    step
}

/// The steps that offer a queue's `count`th chain, of addresses, lengths and flags, and let the device work.
fn offer(queue: u16, count: u8, chain: &[(u16, u32, u16)]) -> Vec<u8> {
    let mut steps = Vec::new();
    for (next, (address, length, flags)) in (1_u16..).zip(chain) {
        let descriptor = [
            &u64::from(*address).to_le_bytes()[..],
            &length.to_le_bytes(),
            &flags.to_le_bytes(),
            &next.to_le_bytes(),
        ];
        steps.extend(put(table(queue) + 16 * (next - 1), &descriptor.concat()));
    }
    [steps, put(table(queue) + 0x802, &[count]), vec![1; 20]].concat()
}

pub(crate) const QUEUES: Target = Target {
    name: "virtio",
    run: |input| match split_selector(input, 3) {
        (0, steps) => {
            let (mut host, port) = UnixStream::pair().unwrap();
            host.write_all(&[7; 9000]).unwrap();
            play(Serial::new([("name", port)]).unwrap(), steps)
        }
        (access, steps) => {
            let file = tempfile::tempfile().unwrap();
            file.set_len(2048).unwrap();
            let is_valid = play(Block::new(file.try_clone().unwrap(), access == 2).unwrap(), steps);
            let bytes = std::io::read_to_string(&file);
            assert!(
                file.metadata().unwrap().len() == 2048
                    && (access == 2 || bytes.unwrap().bytes().all(|it| it == 0))
            );
            is_valid
        }
    },
    seeds: || {
        let control = |count, id, event| {
            [put(DATA, &[id, 0, 0, 0, event, 0, 1, 0]), offer(3, count, &[(DATA, 8, 0)])].concat()
        };
        let ports = [
            control(1, 0, 0),
            control(2, 1, 3),
            control(3, 1, 6),
            offer(2, 1, &[(DATA, 64, 2)]),
            offer(4, 1, &[(DATA, 64, 2)]),
            offer(5, 1, &[(DATA, 64, 0)]),
        ];
        let read = offer(0, 1, &[(DATA, 16, 1), (DATA + 16, 513, 2)]);
        let write = [put(DATA, &[1]), offer(0, 1, &[(DATA, 528, 1), (DATA + 600, 1, 2)])];
        vec![
            with_selector(0, ports.concat()),
            with_selector(1, read),
            with_selector(2, write.concat()),
        ]
    },
};
