//! The hashes that the measured pages hold.

use std::fmt;
use std::num::NonZeroU32;

use sealroom_boot_layout::Payload;
use sealroom_boot_layout::memory::COMMAND_LINE;
use sealroom_image::{Launch, PageContent};
use sealroom_util::Sha256Digest;
use serde::Serialize;
use sha2::{Digest, Sha384};

use crate::listing::text;

pub(crate) const ROOT_OPTION: &str = "sealroom.root=";

sealroom_util::hex_bytes! {
    /// A SHA-384 digest.
    pub struct Sha384Digest(48);
}

impl Sha384Digest {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self::from_bytes(Sha384::digest(bytes).into())
    }
}

/// All that a guest loads from outside its measured pages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Pins {
    /// The bzImage.
    pub kernel: FilePin,
    /// The initrd.
    pub initrd: FilePin,
    /// The root's file system.
    pub root: RootPin,
}

/// A file that the boot stub (the image's firmware) checks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct FilePin {
    /// Its size in bytes.
    pub size: u32,
    /// Its hash.
    pub sha384: Sha384Digest,
}

/// A file system that dm-verity checks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct RootPin {
    /// Its size in blocks of 4096 bytes.
    pub blocks: NonZeroU32,
    /// The top of its hash tree.
    pub root_hash: Sha256Digest,
}

impl Pins {
    /// Like the guest, it takes only a command line that names one root.
    pub(crate) fn of(launch: &Launch) -> Option<Self> {
        let line = command_line(launch);
        let mut roots = line.split_ascii_whitespace().filter_map(|it| it.strip_prefix(ROOT_OPTION));
        let (blocks, hash) = roots.next().filter(|_| roots.next().is_none())?.split_once(':')?;
        let pin = |payload: Payload| FilePin {
            size: payload.size.get(),
            sha384: Sha384Digest::from_bytes(payload.sha384),
        };
        Some(Self {
            kernel: pin(launch.plan().kernel),
            initrd: pin(launch.plan().initrd),
            root: RootPin { blocks: blocks.parse().ok()?, root_hash: hash.parse().ok()? },
        })
    }
}

/// Without the spaces in front, where the stub writes the TSC rate.
pub(crate) fn command_line(launch: &Launch) -> String {
    let line = launch.pages().find_map(|page| match page.content {
        PageContent::Normal(bytes) if page.address == COMMAND_LINE => {
            bytes.split(|byte| *byte == 0).next()
        }
        _ => None,
    });
    text(line.unwrap_or_default()).trim_start_matches(' ').to_owned()
}

impl fmt::Display for FilePin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes, SHA-384 {}", self.size, self.sha384)
    }
}

impl fmt::Display for RootPin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} blocks, dm-verity root hash {}", self.blocks, self.root_hash)
    }
}
