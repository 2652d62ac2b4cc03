//! A map in temporary files, so that checking a log takes the same memory whatever its length.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};

use sealroom_util::Sha256Digest;

const FIRST_CAPACITY: u64 = 1 << 12;

/// A key, then the start and the end of its value. All zeros if it is free.
type Slot = [u8; 48];

pub(crate) struct Spool {
    table: Table,
    used: u64,
    values: File,
    /// Starts at 1, so that no slot in use is all zeros.
    end: u64,
}

/// Open addressing, never more than half full.
struct Table {
    file: File,
    capacity: u64,
    /// Whoever wrote the log chose the keys.
    hasher: RandomState,
}

impl Spool {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self {
            table: Table::new(FIRST_CAPACITY)?,
            used: 0,
            values: tempfile::tempfile()?,
            end: 1,
        })
    }

    pub(crate) fn get(&mut self, key: &Sha256Digest) -> io::Result<Option<Vec<u8>>> {
        let (_, Some(slot)) = self.table.find(key.as_bytes())? else { return Ok(None) };
        let [start, end] =
            [32, 40].map(|at| u64::from_le_bytes(std::array::from_fn(|index| slot[at + index])));
        let mut value = vec![0; usize::try_from(end - start).map_err(io::Error::other)?];
        at(&mut self.values, start)?.read_exact(&mut value)?;
        Ok(Some(value))
    }

    /// Returns whether the key is new.
    pub(crate) fn put(&mut self, key: &Sha256Digest, value: &[u8]) -> io::Result<bool> {
        let start = self.end;
        at(&mut self.values, start)?.write_all(value)?;
        self.end += value.len() as u64;
        let is_new = self
            .table
            .store(&[key.as_bytes(), &start.to_le_bytes()[..], &self.end.to_le_bytes()].concat())?;
        self.used += u64::from(is_new);
        if 2 * self.used > self.table.capacity {
            self.table = self.table.grown()?;
        }
        Ok(is_new)
    }
}

impl Table {
    fn new(capacity: u64) -> io::Result<Self> {
        let file = tempfile::tempfile()?;
        file.set_len(capacity * size_of::<Slot>() as u64)?;
        Ok(Self { file, capacity, hasher: RandomState::new() })
    }

    /// The offset of the slot that holds `key`, or else of the one that would.
    fn find(&mut self, key: &[u8]) -> io::Result<(u64, Option<Slot>)> {
        let mut place = self.hasher.hash_one(key);
        let mut slot = [0; size_of::<Slot>()];
        loop {
            place %= self.capacity;
            let offset = place * size_of::<Slot>() as u64;
            at(&mut self.file, offset)?.read_exact(&mut slot)?;
            if slot == [0; size_of::<Slot>()] {
                return Ok((offset, None));
            }
            if slot.starts_with(key) {
                return Ok((offset, Some(slot)));
            }
            place += 1;
        }
    }

    fn store(&mut self, slot: &[u8]) -> io::Result<bool> {
        let (offset, old) = self.find(&slot[..32])?;
        at(&mut self.file, offset)?.write_all(slot).map(|()| old.is_none())
    }

    fn grown(&mut self) -> io::Result<Self> {
        let mut grown = Self::new(4 * self.capacity)?;
        let mut slot = [0; size_of::<Slot>()];
        let mut old = BufReader::new(at(&mut self.file, 0)?);
        for _ in 0..self.capacity {
            old.read_exact(&mut slot)?;
            if slot != [0; size_of::<Slot>()] {
                grown.store(&slot)?;
            }
        }
        Ok(grown)
    }
}

fn at(file: &mut File, offset: u64) -> io::Result<&mut File> {
    file.seek(SeekFrom::Start(offset)).map(|_| file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_survive_growth_and_replacement() {
        let mut spool = Spool::new().unwrap();
        let key = |number: u64| Sha256Digest::of(&number.to_le_bytes());
        for number in 0..FIRST_CAPACITY {
            assert!(spool.put(&key(number), number.to_string().as_bytes()).unwrap());
        }
        assert!(!spool.put(&key(0), b"").unwrap());
        assert_eq!(spool.get(&key(0)).unwrap(), Some(Vec::new()));
        for number in 1..FIRST_CAPACITY {
            assert_eq!(spool.get(&key(number)).unwrap(), Some(number.to_string().into_bytes()));
        }
        assert_eq!(spool.get(&key(FIRST_CAPACITY)).unwrap(), None);
    }
}
