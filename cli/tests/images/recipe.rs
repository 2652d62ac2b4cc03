//! Small images with a real initrd and root, which would not boot.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use cpio::newc;
use sealroom_image::{Image, Parts};
use sealroom_tests::third_party;
use sealroom_util::Sha256Digest;

use crate::parts;
use crate::scene::Scene;

pub(crate) struct Recipe {
    pub(crate) init: &'static str,
    pub(crate) change_tree: fn(&Path),
    pub(crate) mkfs_option: &'static str,
    pub(crate) change_parts: fn(&mut Parts),
}

pub(crate) const USUAL: Recipe = Recipe {
    init: "an attester",
    change_tree: |_| (),
    mkfs_option: "-zlz4hc",
    change_parts: |_| (),
};

impl Recipe {
    pub(crate) fn build(&self, scene: &Scene, name: &str) -> Image {
        let folder = tempfile::tempdir().unwrap();
        let mut parts = parts::write(folder.path());
        let header = newc::Builder::new("init").mode(0o100_500);
        let mut init = header.write(Vec::new(), self.init.len().try_into().unwrap());
        init.write_all(self.init.as_bytes()).unwrap();
        fs::write(&parts.initrd, newc::trailer(init.finish().unwrap()).unwrap()).unwrap();

        let tree = folder.path().join("tree");
        fs::create_dir_all(tree.join("etc")).unwrap();
        fs::write(tree.join("etc/motd"), "hello\n".repeat(3000)).unwrap();
        fs::write(tree.join("etc/hosts"), "localhost").unwrap();
        fs::write(tree.join("tool"), "a tool").unwrap();
        fs::set_permissions(tree.join("tool"), PermissionsExt::from_mode(0o755)).unwrap();
        symlink("tool", tree.join("sh")).unwrap();
        (self.change_tree)(&tree);
        let mut mkfs = Command::new(third_party::debian("usr/bin/mkfs.erofs"));
        mkfs.args([self.mkfs_option, "--all-root", "-x-1", "-T0", "--quiet"]);
        mkfs.arg("-U00000000-0000-0000-0000-000000000000");
        assert!(mkfs.arg(&parts.root).arg(&tree).status().unwrap().success());
        seal(&mut parts);
        (self.change_parts)(&mut parts);
        sealroom_image::assemble(&parts, &scene.path(name)).unwrap()
    }
}

/// Appends the root's dm-verity hash tree, which for 2 to 128 blocks is one block.
pub(crate) fn seal(parts: &mut Parts) {
    parts::change(&parts.root, |disk| {
        let mut tree: Vec<u8> =
            disk.chunks(4096).flat_map(|block| *Sha256Digest::of(block).as_bytes()).collect();
        assert!((64..=4096).contains(&tree.len()));
        tree.resize(4096, 0);
        let blocks = disk.len() / 4096;
        let hash = Sha256Digest::of(&tree);
        parts.command_line = format!("sealroom.root={blocks}:{hash}");
        disk.extend(tree);
    });
}
