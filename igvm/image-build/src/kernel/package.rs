//! The kernel and the few modules that a guest loads, taken from a Debian package.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use sealroom_guest_contract::{CIPHER_MODULES, COMMON_MODULES, DISK_MODULES, SNP_MODULES};

use super::Module;
use crate::cache::{self, Store};
use crate::debian::{self, Package};
use crate::error::{BuildError, WithPath};
use crate::tree::Tree;
use crate::{Progress, elf};

/// The source code that determines what is extracted, for its cache key.
const RECIPE: [&str; 2] = [include_str!("package.rs"), include_str!("../elf.rs")];

/// The modules that a guest asks for, by the initrd's folder. Their dependencies come with them.
const WANTED: [(&str, &[&str]); 4] = [
    (COMMON_MODULES, &["virtio_mmio", "virtio_blk", "dm_verity", "loop", "erofs", "overlay"]),
    // sev_guest and dm_crypt look up gcm(aes). AES-NI gives that without the lookup tables whose
    // use a host could watch.
    (CIPHER_MODULES, &["aesni_intel"]),
    // sha256_ssse3 lets dm-verity use the SHA instructions. virtio_pci serves the `snp-ovmf`
    // backend alone: elsewhere the command line turns PCI off.
    (SNP_MODULES, &["sha256_ssse3", "virtio_pci", "sev_guest"]),
    (DISK_MODULES, &["brd", "dm_integrity", "dm_crypt", "ext4"]),
];

/// Without this, Linux would use the RAM that the boot stub has not validated, and stop.
const UNACCEPTED_MEMORY: &str = "CONFIG_UNACCEPTED_MEMORY=y";
const IMAGE: &str = "vmlinuz";
const MODULE_LIST: &str = "modules.json";

/// The cache folder that holds an extracted kernel and its modules.
pub(super) struct Extracted(PathBuf);

impl Extracted {
    pub(super) fn obtain(store: &Store<'_>, package: &Package) -> Result<Self, BuildError> {
        let inputs = (RECIPE, WANTED, package.sha256);
        store.entry("kernels", &inputs, |entry| extract(store, package, entry)).map(Self)
    }

    pub(super) fn image(&self) -> PathBuf {
        self.0.join(IMAGE)
    }

    pub(super) fn modules(&self) -> Result<Vec<Module>, BuildError> {
        let paths: Vec<String> = cache::read_record(&self.0.join(MODULE_LIST))?;
        let read = |(index, path)| {
            let file = module_file(&self.0, index);
            Ok(Module { path, code: fs::read(&file).with_path(&file)? })
        };
        paths.into_iter().enumerate().map(read).collect()
    }
}

fn module_file(entry: &Path, index: usize) -> PathBuf {
    entry.join(format!("{index}.ko"))
}

fn extract(store: &Store<'_>, package: &Package, entry: &Path) -> Result<(), BuildError> {
    let archive = package.fetch(store)?;
    store.report(Progress::UnpackingKernel);
    let tree = Tree::create(entry.join("package")).with_path(entry)?;
    debian::unpack(&archive, &tree, |_| true)?;
    let lacks = |missing: String| BuildError::Kernel { package: package.to_string(), missing };

    let contents = Contents::of(&tree).with_path(tree.folder())?;
    let image = contents.bootable_image().map_err(|missing| lacks(missing.to_owned()))?;
    fs::rename(image, entry.join(IMAGE)).with_path(entry)?;

    let mut plan = LoadPlan {
        present: contents.built_in,
        modules: Vec::new(),
        read: |name: &str| {
            let file = contents.modules.get(name);
            let file = file.ok_or_else(|| lacks(format!("the module {name}")))?;
            let code = debian::decompress(file)?;
            Ok((elf::module_dependencies(&code).with_path(file)?, code))
        },
    };
    for (folder, names) in WANTED {
        names.iter().try_for_each(|name| plan.add(folder, name))?;
    }
    for (index, module) in plan.modules.iter().enumerate() {
        fs::write(module_file(entry, index), &module.code).with_path(entry)?;
    }
    let paths: Vec<_> = plan.modules.iter().map(|module| &module.path).collect();
    cache::write_record(&entry.join(MODULE_LIST), &paths)?;
    fs::remove_dir_all(tree.folder()).with_path(tree.folder())
}

/// What a kernel package holds.
#[derive(Default)]
struct Contents {
    image: Option<PathBuf>,
    has_unaccepted_memory: bool,
    modules: BTreeMap<String, PathBuf>,
    built_in: BTreeSet<String>,
}

impl Contents {
    fn of(tree: &Tree) -> io::Result<Self> {
        let mut contents = Self::default();
        for (path, _) in tree.list("/")?.iter().filter(|(_, kind)| kind.is_file()) {
            let name = path.to_string_lossy();
            let file = tree.locate(path)?;
            if name.starts_with("/boot/vmlinuz") {
                contents.image = Some(file);
            } else if name.starts_with("/boot/config") {
                contents.has_unaccepted_memory =
                    fs::read_to_string(file)?.lines().any(|line| line == UNACCEPTED_MEMORY);
            } else if name.ends_with("/modules.builtin") {
                contents.built_in.extend(fs::read_to_string(file)?.lines().map(module_name));
            } else if name.ends_with(".ko") || name.ends_with(".ko.xz") {
                contents.modules.insert(module_name(&name), file);
            }
        }
        Ok(contents)
    }

    /// The error is what the package lacks.
    fn bootable_image(&self) -> Result<&Path, &'static str> {
        let image = self.image.as_deref().ok_or("/boot/vmlinuz")?;
        self.has_unaccepted_memory.then_some(image).ok_or(UNACCEPTED_MEMORY)
    }
}

/// The kernel's name for a module, from its path or from another spelling.
fn module_name(path: &str) -> String {
    let file = path.rsplit('/').next().unwrap_or(path);
    file.split('.').next().unwrap_or(file).replace('-', "_")
}

/// Modules, numbered so that each comes after all that it needs.
struct LoadPlan<F> {
    present: BTreeSet<String>,
    modules: Vec<Module>,
    /// Gives a module's dependencies and its code.
    read: F,
}

impl<F: Fn(&str) -> Result<(Vec<String>, Vec<u8>), BuildError>> LoadPlan<F> {
    fn add(&mut self, folder: &str, name: &str) -> Result<(), BuildError> {
        let name = module_name(name);
        if self.present.insert(name.clone()) {
            let (dependencies, code) = (self.read)(&name)?;
            dependencies.iter().try_for_each(|needed| self.add(folder, needed))?;
            let path = format!("{folder}/{:03}-{name}.ko", self.modules.len());
            self.modules.push(Module { path, code });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modules_load_once_and_after_their_dependencies_unless_built_in() {
        let mut plan = LoadPlan {
            present: ["crc".to_owned()].into(),
            modules: Vec::new(),
            read: |name: &str| match name {
                "dm_verity" => Ok((vec!["dm-bufio".into(), "crc".into(), "dm-mod".into()], vec![])),
                "dm_bufio" | "dm_crypt" => Ok((vec!["dm-mod".into()], vec![])),
                "dm_mod" => Ok((vec![], vec![])),
                _ => Err(BuildError::NoCache),
            },
        };
        plan.add("a", "dm_verity").unwrap();
        plan.add("b", "dm_crypt").unwrap();
        let paths: Vec<_> = plan.modules.iter().map(|module| &module.path).collect();
        let expected =
            ["a/000-dm_mod.ko", "a/001-dm_bufio.ko", "a/002-dm_verity.ko", "b/003-dm_crypt.ko"];
        assert_eq!(paths, expected);
        assert!(plan.add("b", "absent").is_err());
    }

    #[test]
    fn a_package_yields_its_kernel_and_both_kinds_of_module() {
        let folder = tempfile::tempdir().unwrap();
        let tree = Tree::open(folder.path().to_owned());
        for (path, text) in [
            ("/boot/config-6.1", "CONFIG_SMP=y\nCONFIG_UNACCEPTED_MEMORY=y\n"),
            ("/boot/vmlinuz-6.1", ""),
            ("/lib/modules/6.1/kernel/dm-mod.ko.xz", ""),
            ("/lib/modules/6.1/modules.builtin", "kernel/lib/crc-32.ko\n"),
            ("/lib/modules/6.1/modules.builtin.modinfo", "other"),
        ] {
            tree.add_file(path, text.as_bytes(), false).unwrap();
        }
        let contents = Contents::of(&tree).unwrap();
        assert_eq!(contents.bootable_image(), Ok(&*folder.path().join("boot/vmlinuz-6.1")));
        assert_eq!(Vec::from_iter(contents.modules.keys()), ["dm_mod"]);
        assert_eq!(Vec::from_iter(contents.built_in), ["crc_32"]);

        let config = folder.path().join("boot/config-6.1");
        fs::write(config, "# CONFIG_UNACCEPTED_MEMORY is not set\n").unwrap();
        assert_eq!(Contents::of(&tree).unwrap().bootable_image(), Err(UNACCEPTED_MEMORY));
    }
}
