//! The headers that extend a tar member: pax records and GNU's long names.
//!
//! The `tar` crate splits pax records at line breaks. A record starts with its length, and its value may hold
//! any byte, as file capabilities do.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use tar::{EntryType, Header};

use super::limits::{Budget, MAX_HEADER_BYTES};
use crate::error::invalid;

const BLOCK_BYTES: u64 = 512;

/// Values by their pax keys.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Extensions(BTreeMap<Vec<u8>, Vec<u8>>);

impl Extensions {
    /// Reads the headers that lie at `range` of the archive.
    pub(super) fn read(archive: &File, mut range: Range<u64>) -> io::Result<Self> {
        let (mut pax, mut gnu) = (Self::default(), BTreeMap::new());
        while range.start < range.end {
            let mut header = Header::new_old();
            archive.read_exact_at(header.as_mut_bytes(), range.start)?;
            let start = range.start + BLOCK_BYTES;
            let bytes = header.entry_size()?;
            let content = || -> io::Result<Vec<u8>> {
                Budget::new(MAX_HEADER_BYTES, "bytes of headers for a member").spend(bytes)?;
                let mut content = vec![0; usize::try_from(bytes).map_err(io::Error::other)?];
                archive.read_exact_at(&mut content, start).map(|()| content)
            };
            let name =
                || content().map(|name| name.into_iter().take_while(|&byte| byte != 0).collect());
            match header.entry_type() {
                EntryType::XHeader => pax = Self::parse(&content()?)?,
                EntryType::GNULongName => drop(gnu.insert(b"path".to_vec(), name()?)),
                EntryType::GNULongLink => drop(gnu.insert(b"linkpath".to_vec(), name()?)),
                _ => {}
            }
            range.start =
                start.saturating_add(bytes.div_ceil(BLOCK_BYTES).saturating_mul(BLOCK_BYTES));
        }
        pax.0.extend(gnu);
        Ok(pax)
    }

    /// Each record is `LENGTH KEY=VALUE\n`, where the length counts all of it.
    fn parse(mut rest: &[u8]) -> io::Result<Self> {
        let mut records = BTreeMap::new();
        while !rest.is_empty() {
            let mut next = || {
                let space = memchr::memchr(b' ', rest)?;
                let length = str::from_utf8(&rest[..space]).ok()?.parse().ok()?;
                let record;
                (record, rest) = rest.split_at_checked(length)?;
                let record = record.get(space + 1..)?.strip_suffix(b"\n")?;
                let equals = memchr::memchr(b'=', record)?;
                Some((record[..equals].to_vec(), record[equals + 1..].to_vec()))
            };
            let (key, value) = next().ok_or_else(|| invalid("a pax record is damaged"))?;
            if key.starts_with(b"GNU.sparse.") {
                return Err(invalid("sparse files in pax form are not supported"));
            }
            records.insert(key, value);
        }
        Ok(Self(records))
    }

    /// An empty value counts as none.
    pub(super) fn get(&self, key: &str) -> Option<&[u8]> {
        self.0.get(key.as_bytes()).map(Vec::as_slice).filter(|value| !value.is_empty())
    }

    pub(super) fn number(&self, key: &str) -> io::Result<Option<u64>> {
        let parse = |value| {
            let text = String::from_utf8_lossy(value);
            text.parse()
                .map_err(|_| invalid(format!("expected a number as {key}, found {text:.40}")))
        };
        self.get(key).map(parse).transpose()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_value_reads_back_and_a_cut_record_never_does(
            value in prop::collection::vec(prop_oneof![Just(b'\n'), Just(b'='), any::<u8>()], 1..120),
            cut: prop::sample::Index,
        ) {
            let mut archive = tar::Builder::new(Vec::new());
            archive.append_pax_extensions([("key", &value[..])]).unwrap();
            let (header, content) = archive.get_ref().split_at(512);
            let bytes = Header::from_byte_slice(header).size().unwrap();
            let record = &content[..bytes.try_into().unwrap()];
            let read = Extensions::parse(record).unwrap();
            prop_assert_eq!(read.get("key"), Some(&value[..]));
            prop_assert!(Extensions::parse(&record[..=cut.index(record.len() - 1)]).is_err());
        }
    }
}
