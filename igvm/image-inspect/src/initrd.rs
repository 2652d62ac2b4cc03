//! Lists an initrd: one cpio archive in the "newc" form, which may be compressed with LZ4.
//!
//! Linux also takes several archives in a row, hard links and repeated names. Each lets a later
//! entry replace an earlier one, so a list of such an initrd could mislead, and none is made.

use std::fmt::Display;
use std::ops::Range;

use cpio::newc;
use sealroom_image::lz4;
use sealroom_util::Sha256Digest;

use crate::listing::{MAX_PATH_BYTES, text};
use crate::{Content, Entry, Listing, Unlisted};

/// A header's numbers, which follow its magic.
const FIELDS: Range<usize> = 6..110;
const NAME_SIZE: Range<usize> = 94..102;
/// Linux's `PATH_MAX`. Linux skips an entry with a longer name.
const MAX_NAME_SIZE: usize = 4096;
const MAX_ARCHIVE_BYTES: usize = 256 << 20;

pub(crate) fn list(initrd: &[u8]) -> Result<Listing, Unlisted> {
    if !initrd.starts_with(&lz4::MAGIC) {
        return list_archive(initrd);
    }
    let archive = lz4::decompress(initrd, MAX_ARCHIVE_BYTES);
    list_archive(&archive.ok_or_else(|| Unlisted::new("not one LZ4 frame of at most 256 MiB"))?)
}

fn list_archive(mut archive: &[u8]) -> Result<Listing, Unlisted> {
    let mut listing = Listing::default();
    loop {
        let (header, body) = header(archive)?;
        let (data, rest) = (body.split_at_checked(header.file_size() as usize))
            .ok_or_else(|| Unlisted::new("the archive ends inside a file"))?;
        if header.is_trailer() {
            if body.iter().any(|byte| *byte != 0) {
                return Err(Unlisted::new("more follows the archive's trailer"));
            }
            return Ok(listing);
        }
        archive = rest.get(data.len().next_multiple_of(4) - data.len()..).unwrap_or_default();
        let entry = Entry {
            content: content(&header, data)?,
            mode: header.mode() & 0o7777,
            uid: header.uid(),
            gid: header.gid(),
            modified: header.mtime().into(),
            attributes: None,
            hard_link_to: None,
        };
        listing.add(path(header.name(), &listing)?.as_bytes(), entry)?;
    }
}

/// The first header and all that follows it, if Linux reads it as the `cpio` crate does.
fn header(archive: &[u8]) -> Result<(newc::Entry, &[u8]), Unlisted> {
    fn malformed(reason: impl Display) -> Unlisted {
        Unlisted::new(format_args!("not a plain cpio archive: {reason}"))
    }

    // The crate takes a leading `+`, where Linux reads the whole field as 0.
    if !archive.get(FIELDS).is_some_and(|fields| fields.iter().all(u8::is_ascii_hexdigit)) {
        return Err(malformed("expected a header of hex digits"));
    }
    let mut body = archive;
    let header = newc::Reader::new(&mut body).map_err(malformed)?.entry().clone();
    let name_size = header.name().len() + 1;
    if name_size > MAX_NAME_SIZE
        || !archive[NAME_SIZE].eq_ignore_ascii_case(format!("{name_size:08x}").as_bytes())
    {
        return Err(malformed("a name is padded or too long"));
    }
    // Linux skips any other kind of entry that has a body.
    if header.file_size() != 0 && !matches!(header.mode() & 0o170_000, 0o100_000 | 0o120_000) {
        return Err(malformed("only a file or a link may have a body"));
    }
    Ok((header, body))
}

/// Takes only the one plain spelling of a path, through folders that the archive made.
fn path(name: &str, listing: &Listing) -> Result<String, Unlisted> {
    let path = format!("/{name}");
    let (parent, last) = path.rsplit_once('/').unwrap_or_default();
    let is_folder = |entry: &Entry| entry.content == Content::Folder;
    let has_parent = !name.contains('/')
        || listing.entries().get(&text(parent.as_bytes())).is_some_and(is_folder);
    if !has_parent || matches!(last, "" | "." | "..") || name.contains('\0') {
        return Err(Unlisted::new(format_args!("{name:.200} is not a plain path")));
    }
    Ok(path)
}

fn content(header: &newc::Entry, data: &[u8]) -> Result<Content, Unlisted> {
    let major = header.rdev_major();
    let minor = header.rdev_minor();
    let refuse = |what| Err(Unlisted::new(format_args!("{:.200} is {what}", header.name())));
    Ok(match header.mode() & 0o170_000 {
        0o040_000 => Content::Folder,
        _ if header.nlink() > 1 => return refuse("a hard link"),
        0o100_000 => Content::File { size: data.len() as u64, sha256: Sha256Digest::of(data) },
        0o120_000 if data.len() > MAX_PATH_BYTES => return refuse("too long a link"),
        0o120_000 => Content::Link { target: text(data) },
        0o020_000 => Content::CharacterDevice { major, minor },
        0o060_000 => Content::BlockDevice { major, minor },
        0o010_000 => Content::Pipe,
        0o140_000 => Content::Socket,
        _ => return refuse("of an unknown type"),
    })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    const FILE: u32 = 0o100_644;
    const LINK: u32 = 0o120_777;

    /// The name, mode, number of links and data of each member.
    fn archive(members: &[(&str, u32, u32, &[u8])]) -> Vec<u8> {
        let archive = members.iter().fold(Vec::new(), |archive, (name, mode, links, data)| {
            let header = newc::Builder::new(name).mode(*mode).nlink(*links);
            let mut writer = header.write(archive, data.len().try_into().unwrap());
            writer.write_all(data).unwrap();
            writer.finish().unwrap()
        });
        newc::trailer(archive).unwrap()
    }

    #[test]
    fn an_archive_whose_list_could_mislead_has_none() {
        let init = ("init", FILE, 1, &b"code"[..]);
        let long = "a".repeat(MAX_NAME_SIZE);
        let beside = |other| archive(&[init, ("here", LINK, 1, b"."), other]);
        // Linux would read the size as 0, and the file's content as further entries.
        let mut signed_size = archive(&[("outer", FILE, 1, &archive(&[init]))]);
        signed_size[54] = b'+';
        for (archive, complaint) in [
            (signed_size, "hex digits"),
            (beside(("folder", 0o040_755, 2, b"body")), "may have a body"),
            (beside(("pipe", 0o010_644, 1, b"body")), "may have a body"),
            (beside(("padded\0\0", FILE, 1, b"")), "padded or too long"),
            (beside((&long, FILE, 1, b"")), "padded or too long"),
            ([archive(&[init]), archive(&[init])].concat(), "more follows"),
            (beside(init), "/init appears twice"),
            (beside(("./init", FILE, 1, b"")), "not a plain path"),
            (beside(("/init", FILE, 1, b"")), "not a plain path"),
            (beside(("here/init", FILE, 1, b"")), "not a plain path"),
            (beside(("init\0x", FILE, 1, b"")), "not a plain path"),
            (beside(("..", 0o040_755, 1, b"")), "not a plain path"),
            (beside(("twin", FILE, 2, b"")), "a hard link"),
            (beside(("far", LINK, 1, &[b'a'; 4097])), "too long a link"),
            (beside(("odd", 0o644, 1, b"")), "unknown type"),
            (archive(&[init])[..118].to_vec(), "ends inside a file"),
            ([lz4::compress(&archive(&[init])), archive(&[init])].concat(), "not one LZ4 frame"),
            (b"\x1f\x8b compressed".to_vec(), "not a plain cpio archive"),
        ] {
            let error = list(&archive).expect_err(complaint).to_string();
            assert!(error.contains(complaint), "no {complaint:?} in {error:?}");
        }
    }

    proptest! {
        #[test]
        fn files_of_any_length_are_listed(name in "[a-z]{1,9}", data: Vec<u8>) {
            let path = format!("bin/{name}");
            let archive = archive(&[("bin", 0o040_755, 2, b""), (&path, FILE, 1, &data)]);
            let expected = Content::File { size: data.len() as u64, sha256: Sha256Digest::of(&data) };
            let listing = list(&lz4::compress(&archive)).unwrap();
            prop_assert_eq!(&listing.entries()[&format!("/{path}")].content, &expected);
        }

        #[test]
        fn damage_never_panics_or_invents_entries(at: prop::sample::Index, byte in prop_oneof![b'0'..=b'f', any::<u8>()]) {
            let mut archive = archive(&[("a", FILE, 1, b"one"), ("b", LINK, 1, b"a")]);
            prop_assert!(list(&archive[..at.index(archive.len())]).is_err());
            *at.get_mut(&mut archive) = byte;
            prop_assert!(list(&archive).map_or(0, |listing| listing.entries().len()) <= 2);
        }
    }
}
