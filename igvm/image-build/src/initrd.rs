//! The initrd: a cpio archive in the "newc" form of the kernel's `buffer-format.rst`.
//!
//! It is compressed with LZ4, which a guest expands faster than it would hash the difference.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use sealroom_guest_contract::MODULE_FOLDERS;
use sealroom_image::lz4;

use crate::error::{BuildError, WithPath, invalid};
use crate::kernel::Module;

const FOLDER: u32 = 0o040_700;
const FILE: u32 = 0o100_400;
const PROGRAM: u32 = 0o100_500;

/// `attester` is the guest's first process, and becomes `/init`.
pub(crate) fn write(path: &Path, attester: &[u8], modules: &[Module]) -> Result<(), BuildError> {
    archive(attester, modules)
        .and_then(|bytes| fs::write(path, lz4::compress(&bytes)))
        .with_path(path)
}

/// The kernel brings `/dev/console` itself, in the archive that is built into it.
fn archive(attester: &[u8], modules: &[Module]) -> io::Result<Vec<u8>> {
    let mut archive = Vec::new();
    let folders: BTreeSet<_> = MODULE_FOLDERS
        .into_iter()
        .flat_map(|folder| Path::new(folder).ancestors())
        .filter_map(|folder| folder.to_str().filter(|folder| *folder != "/"))
        .collect();
    for folder in folders {
        append(&mut archive, folder, FOLDER, &[])?;
    }
    for module in modules {
        append(&mut archive, &module.path, FILE, &module.code)?;
    }
    append(&mut archive, "/init", PROGRAM, attester)?;
    append(&mut archive, "TRAILER!!!", 0, &[])?;
    Ok(archive)
}

fn append(archive: &mut Vec<u8>, path: &str, mode: u32, content: &[u8]) -> io::Result<()> {
    let name = path.trim_start_matches('/');
    let size = |bytes: usize| u32::try_from(bytes).map_err(|_| invalid("too large for cpio"));
    let content_size = size(content.len())?;
    let name_size = size(name.len() + 1)?;
    // Inode, mode, owner, group, links, time, size, four device numbers, name size, checksum.
    // The inode matters only to a file with several links.
    let fields = [0, mode, 0, 0, 1, 0, content_size, 0, 0, 0, 0, name_size, 0];
    write!(archive, "070701")?;
    fields.iter().try_for_each(|field| write!(archive, "{field:08x}"))?;
    write!(archive, "{name}\0")?;
    archive.resize(archive.len().next_multiple_of(4), 0);
    archive.extend_from_slice(content);
    archive.resize(archive.len().next_multiple_of(4), 0);
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sealroom_guest_contract::SNP_MODULES;

    use super::*;

    /// Reads as the kernel's `init/initramfs.c` does.
    fn members(mut archive: &[u8]) -> Vec<(String, usize, Vec<u8>)> {
        let mut members = Vec::new();
        while !archive.is_empty() {
            assert_eq!(&archive[..6], b"070701");
            let field = |n: usize| {
                usize::from_str_radix(str::from_utf8(&archive[6 + 8 * n..][..8]).unwrap(), 16)
                    .unwrap()
            };
            let name = archive[110..][..field(11)].strip_suffix(&[0]).unwrap();
            let start = (110 + field(11) + 3) & !3;
            let content = archive[start..][..field(6)].to_vec();
            members.push((String::from_utf8(name.to_vec()).unwrap(), field(1), content));
            archive = &archive[(start + field(6) + 3) & !3..];
        }
        members
    }

    proptest! {
        #[test]
        fn members_of_any_length_read_back(attester: Vec<u8>, code: Vec<u8>, name in "[a-z]{1,9}") {
            let module = Module { path: format!("{SNP_MODULES}/{name}"), code: code.clone() };
            let expected = [
                ("modules".to_owned(), 0o40700, vec![]),
                ("modules/cipher".to_owned(), 0o40700, vec![]),
                ("modules/common".to_owned(), 0o40700, vec![]),
                ("modules/disk".to_owned(), 0o40700, vec![]),
                ("modules/snp".to_owned(), 0o40700, vec![]),
                (format!("modules/snp/{name}"), 0o100400, code),
                ("init".to_owned(), 0o100500, attester.clone()),
                ("TRAILER!!!".to_owned(), 0, vec![]),
            ];
            prop_assert_eq!(members(&archive(&attester, &[module]).unwrap()), expected);
        }
    }
}
