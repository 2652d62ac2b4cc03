//! A record of all that a guest exposes to its host, so that tests can search it for secrets.
//!
//! Every store to a shared page is in it, however soon that is overwritten. So it also has what
//! goes to the disks and over the serial channel to the host, and each bounce buffer.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::ops::Range;

use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

/// `memcpy` may store out of order. With this much around each run of adjacent stores, a short text stays whole.
const MARGIN: u64 = 64;

/// Where the host saw something.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// Stores to shared pages.
    SharedMemory,
    /// The GHCB MSR, and each valid field of the GHCB, as 8 bytes each.
    Ghcb,
    /// The data of MMIO writes.
    Mmio,
    /// What is written to the console.
    Console,
    /// The data of other port writes.
    Ports,
    /// The address of each page that the guest validates, as 8 bytes. The host sees a fault for each.
    Validations,
}

const SOURCES: [Source; 6] = [
    Source::SharedMemory,
    Source::Ghcb,
    Source::Mmio,
    Source::Console,
    Source::Ports,
    Source::Validations,
];

/// Joins the pieces of each source. A last piece that was cut off is left out.
pub fn read(mut record: &[u8]) -> BTreeMap<Source, Vec<u8>> {
    let mut seen = BTreeMap::<_, Vec<_>>::new();
    while let Some((&[source, a, b, c, d], rest)) = record.split_first_chunk()
        && let Some(source) = SOURCES.get(usize::from(source))
        && let Some((piece, rest)) =
            rest.split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize)
    {
        seen.entry(*source).or_default().extend(piece);
        record = rest;
    }
    seen
}

pub(crate) struct Tap {
    output: Option<File>,
    /// The pieces since the emulator last stopped.
    unwritten: Vec<u8>,
    /// Adjacent stores that are not recorded yet.
    stores: Range<u64>,
}

impl Tap {
    pub(crate) fn new(output: Option<File>) -> Self {
        Self { output, unwritten: Vec::new(), stores: 0..0 }
    }

    pub(crate) fn record(&mut self, source: Source, piece: &[u8]) {
        if self.output.is_some() {
            self.unwritten.push(source as u8);
            self.unwritten.extend((piece.len() as u32).to_le_bytes());
            self.unwritten.extend(piece);
        }
    }

    pub(crate) fn before_store(&mut self, store: Range<u64>, shared: &GuestMemoryMmap) {
        if store.start == self.stores.end {
            self.stores.end = store.end;
        } else if store.end == self.stores.start {
            self.stores.start = store.start;
        } else {
            self.record_stores(shared);
            self.stores = store;
        }
    }

    fn record_stores(&mut self, shared: &GuestMemoryMmap) {
        let Range { start, end } = std::mem::take(&mut self.stores);
        if self.output.is_none() || start == end {
            return;
        }
        let start = start.saturating_sub(MARGIN);
        let mut bytes = vec![0; (end + MARGIN - start) as usize];
        // Only a margin can lie outside memory.
        drop(shared.read(&mut bytes, GuestAddress(start)));
        self.record(Source::SharedMemory, &bytes);
    }

    /// A test must not pass on a record that is incomplete, so a failure here is fatal.
    pub(crate) fn flush_stores(&mut self, shared: &GuestMemoryMmap) {
        self.record_stores(shared);
        if let Some(output) = &mut self.output {
            output.write_all(&self.unwritten).expect("the tap's reader stays");
            self.unwritten.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Seek};

    use super::*;

    #[test]
    fn a_store_is_recorded_in_any_order_and_however_soon_it_is_overwritten() {
        let shared = GuestMemoryMmap::from_ranges(&[(GuestAddress(0), 4096)]).unwrap();
        let mut file = tempfile::tempfile().unwrap();
        let mut tap = Tap::new(Some(file.try_clone().unwrap()));
        for (address, text) in [(508, "efgh"), (500, "1234"), (504, "abcd"), (500, "------------")]
        {
            tap.before_store(address..address + text.len() as u64, &shared);
            shared.write_slice(text.as_bytes(), GuestAddress(address)).unwrap();
        }
        b"ok".iter().for_each(|byte| tap.record(Source::Ports, &[*byte]));
        tap.flush_stores(&shared);

        let mut record = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut record)).unwrap();
        let seen = read(&record);
        assert!(String::from_utf8_lossy(&seen[&Source::SharedMemory]).contains("1234abcdefgh"));
        assert_eq!(seen[&Source::Ports], b"ok");
    }
}
