//! The devices under an honest driver and under hostile ones, through their registers alone.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use proptest::prelude::*;
use rustix::event::PollFlags;
use vm_memory::{Bytes, GuestAddress};

use super::*;

const MEMORY_BYTES: u64 = 32 << 20;
const DATA: u64 = 0x10_0000;
const NEXT: u16 = 1;
const WRITE: u16 = 2;
const INDIRECT: u16 = 4;

/// Its address, length, flags and successor.
type Descriptor = (u64, u32, u16, u16);

/// Queue n has its descriptors at 0x10000·(n + 1), and its two rings in the next two pages.
struct Driver<D> {
    device: Transport<D>,
    memory: GuestMemoryMmap,
}

fn table(queue: usize) -> u64 {
    0x1_0000 * (queue as u64 + 1)
}

impl<D: Device> Driver<D> {
    fn new(device: D) -> Self {
        let memory =
            GuestMemoryMmap::from_ranges(&[(GuestAddress(0), MEMORY_BYTES.try_into().unwrap())]);
        let count = device.queue_count();
        let mut driver = Self { device: Transport::new(device).unwrap(), memory: memory.unwrap() };
        driver.set(&[(0x24, 1), (0x20, 3)]);
        for queue in 0..count {
            let [index, table] = [queue as u64, table(queue)].map(|it| u32::try_from(it).unwrap());
            driver.set(&[
                (0x30, index),
                (0x38, 128),
                (0x80, table),
                (0x90, table + 0x1000),
                (0xa0, table + 0x2000),
                (0x44, 1),
            ]);
        }
        driver.set(&[(0x70, 15)]);
        driver
    }

    fn set(&mut self, registers: &[(u64, u32)]) {
        registers
            .iter()
            .for_each(|(offset, value)| self.device.write(*offset, &value.to_le_bytes()).unwrap());
    }

    fn get(&self, offset: u64) -> u32 {
        let mut bytes = [0xff; 4];
        self.device.read(offset, &mut bytes);
        u32::from_le_bytes(bytes)
    }

    fn put(&self, address: u64, bytes: &[u8]) {
        self.memory.write_slice(bytes, GuestAddress(address)).unwrap();
    }

    fn peek(&self, address: u64, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.memory.read_slice(&mut bytes, GuestAddress(address)).map(|()| bytes).unwrap()
    }

    /// Offers the chain that starts at descriptor 0, and lets the device work.
    fn offer(&mut self, queue: usize, descriptors: &[Descriptor]) -> Result<(), String> {
        for (place, (address, length, flags, next)) in (table(queue)..).step_by(16).zip(descriptors)
        {
            self.put(
                place,
                &[
                    &address.to_le_bytes()[..],
                    &length.to_le_bytes(),
                    &flags.to_le_bytes(),
                    &next.to_le_bytes(),
                ]
                .concat(),
            );
        }
        let index = GuestAddress(table(queue) + 0x1002);
        self.memory
            .write_obj(self.memory.read_obj::<u16>(index).unwrap().wrapping_add(1), index)
            .unwrap();
        self.work()
    }

    fn work(&mut self) -> Result<(), String> {
        self.device.work(&self.memory).map_err(|fault| fault.to_string())
    }

    /// How many requests are done.
    fn used(&self, queue: usize) -> u16 {
        self.memory.read_obj(GuestAddress(table(queue) + 0x2002)).unwrap()
    }
}

/// Four sectors, each filled with its number plus one.
fn disk() -> Driver<Block> {
    disk_of(false)
}

fn disk_of(is_writable: bool) -> Driver<Block> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all([1, 2, 3, 4].map(|byte| [byte; 512]).as_flattened()).unwrap();
    Driver::new(Block::new(file, is_writable).unwrap())
}

fn serial() -> (Driver<Serial>, UnixStream) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    (Driver::new(Serial::new([("name", theirs)]).unwrap()), ours)
}

fn control(driver: &mut Driver<Serial>, id: u8, event: u8) -> Result<(), String> {
    driver.put(DATA, &[id, 0, 0, 0, event, 0, 1, 0]);
    driver.offer(3, &[(DATA, 8, 0, 0)])
}

#[test]
fn every_device_offers_access_platform_and_only_agreed_features_start_it() {
    fn check(mut driver: Driver<impl Device>) {
        driver.set(&[(0x14, 1)]);
        assert_eq!(
            [0, 4, 0x10, 0x70].map(|offset| driver.get(offset)),
            [u32::from_le_bytes(*b"virt"), 2, 0b11, 15]
        );
        for features in [2, 7] {
            driver.set(&[(0x70, 0), (0x24, 1), (0x20, features), (0x70, 15)]);
            assert_eq!([driver.get(0x70), driver.get(0x44)], [3, 0]);
        }
    }
    check(disk());
    check(serial().0);
}

#[test]
fn the_disk_reads_within_its_size_and_writes_nothing() {
    let mut driver = disk();
    assert_eq!(driver.get(0x100), 4);
    for (kind, sector, length, status) in [
        (0, 1, 1024, 0),
        (0, 3, 1024, 1),
        (0, u64::MAX, 1024, 1),
        (0, 0, 1000, 1),
        (1, 0, 1024, 1),
        (8, 0, 20, 2),
    ] {
        driver.put(DATA, [kind, sector].map(u64::to_le_bytes).as_flattened());
        driver.put(DATA + 0x1000, &[9; 1025]);
        // The header, the data and the status are each cut in an odd place.
        let data = [(DATA + 0x1000, 3, WRITE | NEXT, 3), (DATA + 0x1003, length - 2, WRITE, 0)];
        driver.offer(0, &[[(DATA, 5, NEXT, 1), (DATA + 5, 11, NEXT, 2)], data].concat()).unwrap();
        let expected =
            if status == 0 { [[2; 512], [3; 512]].concat() } else { vec![9; length as usize] };
        assert_eq!(
            driver.peek(DATA + 0x1000, length as usize + 1),
            [expected, vec![status]].concat()
        );
        assert!(driver.device.is_interrupting());
        driver.set(&[(0x64, 1)]);
        assert_eq!(driver.get(0x60), 0);
    }
}

#[test]
fn only_a_writable_disk_is_written_and_only_within_its_size() {
    for (is_writable, sector, length, status) in
        [(true, 3, 512, 0), (false, 3, 512, 1), (true, 3, 1024, 1), (true, 3, 500, 1)]
    {
        let mut driver = disk_of(is_writable);
        driver.put(DATA, &[[1, sector].map(u64::to_le_bytes).as_flattened(), &[9; 1024]].concat());
        let chain =
            [(DATA, 5, NEXT, 1), (DATA + 5, 11 + length, NEXT, 2), (DATA + 0x2000, 1, WRITE, 0)];
        driver.offer(0, &chain).unwrap();
        assert_eq!(driver.peek(DATA + 0x2000, 1), [status]);
        driver.put(DATA, &[0]);
        driver.offer(0, &[(DATA, 16, NEXT, 1), (DATA + 0x1000, 513, WRITE, 0)]).unwrap();
        assert_eq!(driver.peek(DATA + 0x1000, 512), [if status == 0 { 9 } else { 4 }; 512]);
    }
}

#[test]
fn each_hostile_chain_is_a_named_fault() {
    let header = (DATA, 16, NEXT, 1);
    for (chain, cause) in [
        (&[(DATA, 16, NEXT, 0)][..], "loops"),
        (&[(DATA, 16, NEXT, 999)], "breaks off"),
        (&[(table(0), 16, INDIRECT, 0)], "breaks off"),
        (&[header, (DATA, 17 << 20, WRITE, 0)], "16 MiB"),
        (&[header, (MEMORY_BYTES - 1, 2, WRITE, 0)], "outside its memory"),
        (&[header, (u64::MAX, 2, WRITE, 0)], "outside its memory"),
        (&[header, (DATA, 0, WRITE, 0)], "no place for its status"),
        (&[(DATA, 15, NEXT, 1), (DATA, 1, WRITE, 0)], "no header"),
    ] {
        let fault = disk().offer(0, chain).unwrap_err();
        assert!(fault.contains(cause), "{chain:?}: {fault}");
    }
    let mut driver = disk();
    driver.put(table(0) + 0x1002, &[0, 1]);
    assert!(driver.work().unwrap_err().contains("queue is broken"));
    driver.set(&[(0x30, 0), (0x84, 1), (0x44, 0)]);
    driver.work().unwrap();
    driver.set(&[(0x84, 1), (0x44, 1)]);
    assert!(driver.work().unwrap_err().contains("a queue outside"));
    assert!(serial().0.offer(5, &[(DATA, 1 << 20, 0, 0)]).unwrap_err().contains("too long"));
    let (mut driver, _host) = serial();
    assert!(driver.offer(3, &[(DATA, 7, 0, 0)]).unwrap_err().contains("not 8 bytes"));
    let (mut driver, _host) = serial();
    assert!(
        (0..40).try_for_each(|_| control(&mut driver, 0, 0)).unwrap_err().contains("does not take")
    );
}

#[test]
fn a_port_is_announced_and_then_carries_bytes_at_its_readers_pace() {
    let (mut driver, mut host) = serial();
    host.write_all(b"hello").unwrap();
    control(&mut driver, 0, 0).and_then(|()| control(&mut driver, 1, 3)).unwrap();
    for expected in
        [&b"\x01\0\0\0\x01\0\x01\0"[..], b"\x01\0\0\0\x06\0\x01\0", b"\x01\0\0\0\x07\0\x01\0name"]
    {
        driver.offer(2, &[(DATA, 64, WRITE, 0)]).unwrap();
        assert_eq!(driver.peek(DATA, expected.len()), expected);
    }
    driver.offer(4, &[(DATA + 64, 3, WRITE, 0)]).unwrap();
    assert_eq!(driver.used(4), 0, "not open yet");
    control(&mut driver, 1, 6).unwrap();
    driver.offer(4, &[(DATA + 67, 9, WRITE, 0)]).unwrap();
    assert_eq!(driver.peek(DATA + 64, 6), b"hello\0");

    (0..100).for_each(|_| driver.offer(5, &[(DATA, 100_000, 0, 0)]).unwrap());
    assert!(
        driver.used(5) < 100
            && driver.device.device().interests() == [PollFlags::IN | PollFlags::OUT]
    );
    let mut received = 0;
    let mut buffer = vec![0; 1 << 20];
    while received < 100 * 100_000 {
        received += host.read(&mut buffer).unwrap();
        driver.work().unwrap();
    }
    assert_eq!((driver.used(5), driver.device.device().interests()), (100, vec![PollFlags::IN]));
}

#[derive(Debug, Clone)]
enum Move {
    Write(u64, Vec<u8>),
    Read(u64, usize),
    Scribble(usize, u64, Vec<u8>),
    Offer(usize, Vec<Descriptor>),
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let address = prop_oneof![4 => DATA..DATA + 64, 1 => MEMORY_BYTES - 600..MEMORY_BYTES + 9, 1 => 0..DATA, 1 => any::<u64>()];
    let length =
        prop_oneof![6 => prop::sample::select(vec![0, 1, 8, 16, 513, 4096]), 1 => any::<u32>()];
    let chain = prop::collection::vec(
        (address, length, prop_oneof![9 => 0..4_u16, 1 => 4..8_u16], 0..5_u16),
        1..5,
    );
    let bytes = || prop::collection::vec(prop_oneof![0..8_u8, any::<u8>()], 1..9);
    let word = prop_oneof![0..16_u32, any::<u32>()].prop_map(|it| it.to_le_bytes().to_vec());
    let one = prop_oneof![
        2 => ((0..0x48_u64).prop_map(|it| it * 4), prop_oneof![word, bytes()]).prop_map(|(offset, bytes)| Move::Write(offset, bytes)),
        1 => (0..512_u64, 0..9_usize).prop_map(|(offset, count)| Move::Read(offset, count)),
        2 => (0..6_usize, prop_oneof![0x1000..0x1010_u64, Just(DATA - table(0))], bytes()).prop_map(|(queue, at, bytes)| Move::Scribble(queue, at, bytes)),
        6 => (0..6_usize, chain).prop_map(|(queue, chain)| Move::Offer(queue, chain)),
    ];
    prop::collection::vec(one, 1..40)
}

/// Applies `moves` to the device. It goes on after a fault, which is more than a real guest could.
fn play(mut driver: Driver<impl Device>, moves: Vec<Move>) -> Result<(), TestCaseError> {
    const UNREFERENCED: u64 = 16 << 20;
    let queues = driver.device.device().queue_count();
    driver.put(UNREFERENCED, b"untouched");
    for step in moves {
        match step {
            Move::Write(offset, bytes) => drop(driver.device.write(offset, &bytes)),
            Move::Read(offset, count) => driver.device.read(offset, &mut vec![0; count]),
            Move::Scribble(queue, offset, bytes) => {
                driver.put(table(queue % queues) + offset, &bytes)
            }
            Move::Offer(queue, chain) => drop(driver.offer(queue % queues, &chain)),
        }
    }
    prop_assert_eq!(driver.peek(UNREFERENCED, 9), b"untouched");
    // Whatever came before, a reset gives a device that is quiet.
    driver.set(&[(0x70, 0)]);
    prop_assert!(driver.work().is_ok() && !driver.device.is_interrupting());
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(if std::env::var_os("SEALROOM_SOAK").is_some() { 50_000 } else { 1000 }))]
    #[test]
    fn no_driver_crashes_or_hangs_the_disk(moves in moves()) {
        play(disk(), moves)?;
    }

    #[test]
    fn no_driver_crashes_or_hangs_the_ports(moves in moves()) {
        let (mut driver, mut host) = serial();
        host.write_all(&[7; 9000]).unwrap();
        control(&mut driver, 1, 6).unwrap();
        play(driver, moves)?;
    }
}
