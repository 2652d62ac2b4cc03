//! `inputs.json`: all that an image was built from, and nothing of who built it, where or when.

use std::collections::BTreeMap;
use std::io;

use sealroom_guest_contract::{Settings, User};
use sealroom_util::Sha256Digest;
use serde::Serialize;

use crate::debian::Package;
use crate::files::AddedFiles;
use crate::kernel::{self, Kernel};
use crate::lock::Lock;
use crate::manifest::{GuestPath, Suite};
use crate::oci;
use crate::python::Wheel;

const VERSION: u32 = 1;

#[derive(Serialize)]
pub(crate) struct Inputs<'a> {
    version: u32,
    pub(crate) sealroom: &'static str,
    /// The boot stub, which is the image's firmware.
    pub(crate) stub: Sha256Digest,
    /// The guest's first process.
    pub(crate) attester: Sha256Digest,
    pub(crate) proxy: Sha256Digest,
    entry: &'a [String],
    environment: &'a BTreeMap<String, String>,
    user: &'a User,
    directory: &'a str,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    preload: &'a [String],
    pub(crate) files: BTreeMap<GuestPath, Sha256Digest>,
    pub(crate) oci: Option<&'a oci::Pinned>,
    pub(crate) wheels: &'a [Wheel],
    pub(crate) release: Suite,
    pub(crate) kernel: &'a Package,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) kernel_build: Option<&'a kernel::Build>,
    pub(crate) packages: &'a [Package],
    pub(crate) tools: &'a [Package],
}

impl<'a> Inputs<'a> {
    pub(crate) fn new(
        lock: &'a Lock,
        kernel: &'a Kernel,
        files: &AddedFiles<'_>,
        settings: &'a Settings,
        [stub, attester, proxy]: [Sha256Digest; 3],
    ) -> Self {
        Self {
            version: VERSION,
            sealroom: env!("CARGO_PKG_VERSION"),
            stub,
            attester,
            proxy,
            entry: &settings.entry,
            environment: &settings.environment,
            user: &settings.user,
            directory: &settings.directory,
            preload: &settings.preload,
            files: files.digests(),
            oci: lock.oci.as_ref().map(|pin| &pin.image),
            wheels: lock.python.as_ref().map_or(&[], |pins| &pins.wheels),
            release: lock.debian.wanted.release,
            kernel: &kernel.package,
            kernel_build: kernel.build.as_ref(),
            packages: &lock.debian.root,
            tools: &lock.debian.tools,
        }
    }

    pub(crate) fn encode(&self) -> io::Result<Vec<u8>> {
        Ok(serde_json::to_vec_pretty(self)?)
    }
}
