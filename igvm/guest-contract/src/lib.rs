//! What the image builder and the booting guest agree on.
#![forbid(unsafe_code)]

mod user;

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;

use sealroom_util::Sha256Digest;
use serde::{Deserialize, Serialize};

pub use crate::user::{UnknownUser, User};

/// The user and group that a workload runs as, unless its image names others.
pub const WORKLOAD_UID: u32 = 1000;
/// The user and group that the proxy runs as. No process of the workload can become it.
pub const PROXY_UID: u32 = MAX_WORKLOAD_ID + 2;
/// The highest ID of a user or group that a workload's files and processes can have.
pub const MAX_WORKLOAD_ID: u32 = 2_000_000_000;
/// Where the root file system holds the egress proxy.
pub const PROXY: &str = "/etc/sealroom/proxy";
/// The workload's home and working folder.
pub const WORKSPACE: &str = "/workspace";
/// The home folder that models expect. It names the real one, unless the image has its own.
pub const USUAL_HOME: &str = "/home/user";
/// The folder of the workload's secrets. Root writes it, and the workload's group reads it.
pub const SECRETS: &str = "/run/secrets";
/// A managed policy that has Chromium trust the proxy's CA and the owner's.
pub const CHROMIUM_POLICY: &str = "/run/trust/chromium.json";
/// The host name of every guest.
pub const HOST_NAME: &str = "sandbox";
/// Where the guest answers DNS.
pub const NAME_SERVER: &str = "127.0.0.53";

/// Where the root file system holds its [`Settings`], as JSON.
pub const SETTINGS: &str = "/etc/sealroom/settings.json";

/// What an image manifest says about running its workload. Every image has this file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Always [`Self::VERSION`].
    pub version: u32,
    /// Variables for every command. They replace the defaults of the same name.
    pub environment: BTreeMap<String, String>,
    /// The command that starts once a client has claimed (taken ownership of) the sandbox. Empty for none.
    pub entry: Vec<String>,
    /// Who runs commands and owns copied files, unless a client names another user.
    pub user: User,
    /// Where commands and relative paths start. It is absolute, and the image has it.
    pub directory: String,
    /// Where the entry command starts.
    pub entry_directory: String,
    /// The Python modules that a warm guest imports ahead of its first cell of code.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub preload: Vec<String>,
}

impl Settings {
    /// The version of this format.
    pub const VERSION: u32 = 1;
}

/// The folders of the root file system that the guest mounts over.
pub const MOUNT_POINTS: [&str; 6] = ["/dev", "/proc", "/run", "/sys", "/tmp", WORKSPACE];

/// The initrd's folder of modules for every guest, which load in the order of their names.
pub const COMMON_MODULES: &str = "/modules/common";
/// The initrd's folder of the modules for AES, which SNP and a scratch disk both need.
pub const CIPHER_MODULES: &str = "/modules/cipher";
/// The initrd's folder of modules that load after those, on SNP only.
pub const SNP_MODULES: &str = "/modules/snp";
/// The initrd's folder of modules that load last, if the VM has a scratch disk.
pub const DISK_MODULES: &str = "/modules/disk";
/// All of the initrd's module folders.
pub const MODULE_FOLDERS: [&str; 4] = [COMMON_MODULES, CIPHER_MODULES, SNP_MODULES, DISK_MODULES];

/// The size of the root disk's data blocks and hash blocks.
pub const BLOCK_BYTES: usize = 4096;

/// What pins the root disk: an EROFS file system, then its dm-verity hash tree (format 1,
/// SHA-256, no salt). There is no verity superblock, so the disk cannot influence how it is
/// checked.
///
/// It prints as its option on the kernel's command line.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct VerityRoot {
    /// The size of the file system, which is also where the hash tree starts.
    pub data_blocks: NonZeroU32,
    /// The top of the hash tree.
    pub hash: Sha256Digest,
}

impl VerityRoot {
    /// The name of that option.
    pub const OPTION: &str = "sealroom.root";

    /// Reads the value of that option.
    pub fn from_value(value: &str) -> Option<Self> {
        let (data_blocks, hash) = value.split_once(':')?;
        Some(Self { data_blocks: data_blocks.parse().ok()?, hash: hash.parse().ok()? })
    }
}

impl fmt::Display for VerityRoot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}:{}", Self::OPTION, self.data_blocks, self.hash)
    }
}

/// Where the root file system holds its public root CA certificates.
pub const PUBLIC_ROOTS: &str = "/etc/sealroom/roots.pem";
/// The certificates that the workload trusts, which the attester writes. The image's own bundles are links to it.
pub const TRUST_BUNDLE: &str = "/run/trust/bundle.pem";

/// The running image's root CA certificates in PEM, which are measured with it.
pub fn public_roots() -> Vec<u8> {
    std::fs::read(PUBLIC_ROOTS).unwrap_or_default()
}
