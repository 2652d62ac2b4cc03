//! The *base* that an image's root file system starts from: Debian packages or a container image.

use std::ffi::OsStr;

use crate::cache::Store;
use crate::error::BuildError;
use crate::tree::Tree;
use crate::{debian, oci};

pub(crate) struct Base {
    pub(crate) tree: Tree,
    pub(crate) process: oci::Process,
    /// Only Debian's own programs may run on the build machine.
    pub(crate) is_debian: bool,
}

impl Base {
    pub(crate) fn debian(store: &Store<'_>, pins: &debian::Pins) -> Result<Self, BuildError> {
        let tree = debian::base_tree(store, &pins.root)?;
        Ok(Self { tree, process: oci::Process::default(), is_debian: true })
    }

    pub(crate) fn container(
        store: &Store<'_>,
        source: &oci::Source<'_>,
        pinned: &oci::Pinned,
    ) -> Result<Self, BuildError> {
        let oci::Unpacked { tree, process } = oci::unpack(store, source, pinned)?;
        Ok(Self { tree, process, is_debian: false })
    }

    /// The name of its entry in the cache, which is the digest of all its inputs.
    pub(crate) fn id(&self) -> Option<&OsStr> {
        self.tree.folder().parent()?.file_name()
    }
}
