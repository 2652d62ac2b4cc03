//! The table in which a VMM tells OVMF what kernel to accept.

use sealroom_boot_layout::memory::PageBytes;
use sealroom_util::Sha256Digest;
use uuid::{Uuid, uuid};

const HEADER: Uuid = uuid!("9438d606-4f22-4cc9-b479-a793d411fd21");
const COMMAND_LINE: Uuid = uuid!("97d02dd8-bd20-4c94-aa78-e7714d36ab2a");
const INITRD: Uuid = uuid!("44baf731-3a2f-4bd7-9af1-41e29169781d");
const KERNEL: Uuid = uuid!("4de79437-abd2-427f-b835-d5b172d2045b");

/// A GUID, a length and a hash.
const ENTRY_LENGTH: u16 = 16 + 2 + 32;
const TABLE_LENGTH: u16 = 16 + 2 + 3 * ENTRY_LENGTH;
/// With the padding that QEMU adds.
pub(crate) const TABLE_BYTES: u64 = TABLE_LENGTH.next_multiple_of(16) as u64;

/// The hashes of a kernel, its initrd and its command line.
#[derive(Debug, Clone, Copy)]
pub struct KernelHashes([(Uuid, Sha256Digest); 3]);

impl KernelHashes {
    /// Takes the hashes of the whole files. No initrd counts as an empty one.
    pub fn new(kernel: Sha256Digest, initrd: Option<Sha256Digest>, command_line: &[u8]) -> Self {
        Self([
            (COMMAND_LINE, Sha256Digest::of(&[command_line, b"\0"].concat())),
            (INITRD, initrd.unwrap_or_else(|| Sha256Digest::of(&[]))),
            (KERNEL, kernel),
        ])
    }

    /// `offset` must leave room for [`TABLE_BYTES`].
    pub(crate) fn page(&self, offset: usize) -> PageBytes {
        let mut table = [&HEADER.to_bytes_le()[..], &TABLE_LENGTH.to_le_bytes()].concat();
        for (guid, hash) in &self.0 {
            table.extend(guid.to_bytes_le());
            table.extend(ENTRY_LENGTH.to_le_bytes());
            table.extend(hash.as_bytes());
        }
        let mut page = [0; _];
        page[offset..][..table.len()].copy_from_slice(&table);
        page
    }
}
