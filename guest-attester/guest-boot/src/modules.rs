//! Loading the initrd's kernel modules. It has none unless the image names a packaged kernel.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;

use crate::error::{BootError, Step};
use crate::{Platform, disk};
use sealroom_guest_contract::{
    CIPHER_MODULES, COMMON_MODULES, DISK_MODULES, MODULE_FOLDERS, SNP_MODULES,
};

/// One RAM disk of 64 GiB, which takes memory only as it is written, and a loop device for each disk.
const PARAMETERS: [(&str, &CStr); 2] =
    [("-brd.ko", c"rd_nr=1 rd_size=67108864"), ("-loop.ko", c"max_loop=2")];

/// Loads the modules that this VM needs, and frees the memory that the files take.
pub(crate) fn load(platform: Platform) -> Result<(), BootError> {
    load_folder(COMMON_MODULES)?;
    let is_snp = platform != Platform::Simulated;
    if is_snp {
        load_folder(CIPHER_MODULES).and_then(|()| load_folder(SNP_MODULES))?;
    }
    // No module loads later. The disk itself is left alone until the client that takes this sandbox asks for it.
    if disk::is_attached()? {
        if !is_snp {
            load_folder(CIPHER_MODULES)?;
        }
        load_folder(DISK_MODULES)?;
    }
    MODULE_FOLDERS.into_iter().try_for_each(fs::remove_dir_all).step("remove the module files")
}

fn load_folder(folder: &str) -> Result<(), BootError> {
    let mut modules: Vec<_> = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .step(format_args!("list {folder}"))?;
    modules.sort();
    modules.iter().try_for_each(|module| {
        let known = PARAMETERS.iter().find(|(name, _)| module.to_string_lossy().ends_with(name));
        let parameters = known.map_or(c"", |(_, parameters)| parameters);
        File::open(module)
            .and_then(|file| {
                rustix::system::finit_module(file, parameters, 0).map_err(io::Error::from)
            })
            .step(format_args!("load {}", module.display()))
    })
}
