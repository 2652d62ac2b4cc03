//! The protocol between hostd and a supervisor, the parent process of one VM. After an upgrade, a
//! supervisor may be of an older version than hostd.
//!
//! A connection to either's socket starts with one byte: [`CONTROL`], or the purpose of a stream of
//! the guest's channel, whose bytes follow. For storage, the name of the VM comes first.
//! On a control connection the supervisor sends each new
//! [`Report`] as a line of JSON, and hostd sends commands of one byte, such as [`STOP`].

use std::path::PathBuf;

use sealroom_identity::SandboxId;
use sealroom_qemu::Shape;
use serde::{Deserialize, Serialize};

use crate::backend::Settings;
use crate::cgroup::Cgroup;

/// The `argv[0]` with which hostd starts its own program as a supervisor.
pub(crate) const PROCESS_NAME: &str = "sealroom-supervisor";
/// Without this, glibc holds on to some 300 KiB for each VM after a burst of traffic.
pub(crate) const ALLOCATOR: (&str, &str) =
    ("GLIBC_TUNABLES", "glibc.malloc.top_pad=0:glibc.malloc.tcache_count=0");

/// In the VM's folder. The name is fixed: hostd adopts VMs that an older version started.
pub(crate) const SUPERVISOR_SOCKET: &str = "keeper.sock";
/// In the parent of the VMs' folders.
pub(crate) const HOSTD_SOCKET: &str = "hostd.sock";

pub(crate) const CONTROL: u8 = 0;
/// Sent once a client has the VM. Until then, the VM stops when hostd does.
pub(crate) const KEEP_RUNNING: u8 = b'k';
pub(crate) const STOP: u8 = b's';
/// Takes a booting warm guest off the processors, until [`RESUME`].
pub(crate) const SUSPEND: u8 = b'z';
pub(crate) const RESUME: u8 = b'r';

/// The first line on a new supervisor's standard input, which is then its first control connection.
#[derive(Serialize, Deserialize)]
pub(crate) struct VmSpec {
    pub(crate) backend: Settings,
    pub(crate) folder: PathBuf,
    pub(crate) cgroup: Cgroup,
    pub(crate) image: PathBuf,
    pub(crate) shape: Shape,
    /// The launch document, which names the trust domain and the workload. Its hash becomes `HOST_DATA`.
    pub(crate) document: Vec<u8>,
    pub(crate) verifier: String,
}

/// The VM's status, as its supervisor sends it to hostd.
#[derive(Default, Clone, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    /// The ID that the guest reported, unverified.
    pub(crate) id: Option<SandboxId>,
    pub(crate) is_ready: bool,
    pub(crate) reading: Reading,
    pub(crate) end: Option<End>,
}

/// Resource use since the VM started.
#[derive(Default, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Reading {
    pub(crate) cpu_millis: u64,
    pub(crate) age_millis: u64,
}

/// Why a VM ended, and the last lines of its console.
#[derive(Default, Clone, Serialize, Deserialize)]
pub(crate) struct End {
    pub(crate) reason: String,
    pub(crate) console: String,
}
