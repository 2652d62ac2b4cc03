//! Loading the initrd's kernel modules.

use std::fs::{self, File};
use std::io;

use crate::Platform;
use crate::contract::{COMMON_MODULES, SNP_MODULES};
use crate::error::{BootError, Step};

/// Loads the modules for `platform`, and frees the memory that the files take.
pub(crate) fn load(platform: Platform) -> Result<(), BootError> {
    load_folder(COMMON_MODULES)?;
    if platform != Platform::Simulated {
        load_folder(SNP_MODULES)?;
    }
    [COMMON_MODULES, SNP_MODULES]
        .into_iter()
        .try_for_each(fs::remove_dir_all)
        .step("remove the module files")
}

fn load_folder(folder: &str) -> Result<(), BootError> {
    let mut modules: Vec<_> = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .step(format_args!("list {folder}"))?;
    modules.sort();
    modules.iter().try_for_each(|module| {
        File::open(module)
            .and_then(|file| rustix::system::finit_module(file, c"", 0).map_err(io::Error::from))
            .step(format_args!("load {}", module.display()))
    })
}
