//! What hostd and a keeper say to each other. A keeper may be of an older release than its hostd.
//!
//! A connection to either's socket starts with one byte: [`CONTROL`], or the purpose of a stream of
//! the guest's channel, whose bytes follow. For storage, the name of the VM comes first.
//! On a control connection the keeper sends each new
//! [`Report`] as a line of JSON, and hostd sends [`KEEP`] or [`STOP`].

use std::path::PathBuf;

use sealroom_identity::SandboxId;
use sealroom_qemu::Shape;
use serde::{Deserialize, Serialize};

use crate::backend::Settings;
use crate::cgroup::Cgroup;

/// The name under which hostd starts its own program as a keeper.
pub(crate) const PROCESS_NAME: &str = "sealroom-keeper";
/// Without this, glibc holds on to some 300 KiB for each VM after a burst of traffic.
pub(crate) const ALLOCATOR: (&str, &str) =
    ("GLIBC_TUNABLES", "glibc.malloc.top_pad=0:glibc.malloc.tcache_count=0");

/// In the VM's folder.
pub(crate) const KEEPER_SOCKET: &str = "keeper.sock";
/// In the folder above.
pub(crate) const HOSTD_SOCKET: &str = "hostd.sock";

pub(crate) const CONTROL: u8 = 0;
/// A client has the VM. Until this comes, the VM stops when hostd does.
pub(crate) const KEEP: u8 = b'k';
pub(crate) const STOP: u8 = b's';

/// The first line on a new keeper's standard input, which is then its first control connection.
#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) backend: Settings,
    pub(crate) folder: PathBuf,
    pub(crate) cgroup: Cgroup,
    pub(crate) image: PathBuf,
    pub(crate) shape: Shape,
    pub(crate) document: Vec<u8>,
    pub(crate) verifier: String,
}

#[derive(Default, Clone, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    /// As the guest says.
    pub(crate) id: Option<SandboxId>,
    pub(crate) is_ready: bool,
    pub(crate) reading: Reading,
    pub(crate) end: Option<End>,
}

/// Since the VM's start.
#[derive(Default, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Reading {
    pub(crate) cpu_millis: u64,
    pub(crate) age_millis: u64,
}

#[derive(Default, Clone, Serialize, Deserialize)]
pub(crate) struct End {
    pub(crate) reason: String,
    pub(crate) console: String,
}
