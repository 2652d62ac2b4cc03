//! An image's kernel: Sealroom's own, or one from a Debian package, with the modules that it needs.

mod own;
mod package;
mod vc_filter;

use std::path::PathBuf;

use self::own::Provenance;
pub(crate) use self::own::{Build, compile};
use self::package::Extracted;
use crate::GuestPrograms;
use crate::cache::Store;
use crate::debian::{Package, Pins};
use crate::error::{BuildError, WithPath};

pub(crate) struct Kernel {
    /// The bzImage.
    pub(crate) image: PathBuf,
    pub(crate) modules: Vec<Module>,
    /// What it needs on the command line, beyond every image's words. `docs/boot.md` gives the reasons.
    pub(crate) parameters: &'static str,
    /// The package that holds it, or its source.
    pub(crate) package: Package,
    /// `None` if Debian compiled it.
    pub(crate) build: Option<Build>,
}

pub(crate) struct Module {
    /// Its path in the initrd.
    pub(crate) path: String,
    pub(crate) code: Vec<u8>,
}

impl Kernel {
    pub(crate) fn obtain(
        store: &Store<'_>,
        pins: &Pins,
        programs: &GuestPrograms,
        stub: &[u8],
    ) -> Result<Self, BuildError> {
        let Some(package) = pins.kernel.clone() else {
            let image = programs.kernel.clone();
            let Provenance { source: package, build } = Provenance::of(&image)?;
            let parameters = "thp_anon=64K:always sysctl.vm.watermark_boost_factor=0";
            return Ok(Self {
                image,
                modules: Vec::new(),
                parameters,
                package,
                build: Some(build),
            });
        };
        let extracted = Extracted::obtain(store, &package)?;
        let image = extracted.image();
        let mut modules = extracted.modules()?;
        let filter = vc_filter::module(sealroom_image::vc_filter(stub)?, &modules);
        modules.push(filter.with_path(&image)?);
        let parameters = "sysctl.kernel.sysrq=0 accept_memory=eager";
        Ok(Self { image, modules, parameters, package, build: None })
    }
}
