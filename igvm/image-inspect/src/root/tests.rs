use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use proptest::prelude::*;
use sealroom_tests::third_party;

use super::*;

fn file_system(fill: impl FnOnce(&Path)) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let tree = folder.path().join("tree");
    let disk = folder.path().join("disk");
    fs::create_dir(&tree).unwrap();
    fill(&tree);
    let mut mkfs = Command::new(third_party::debian("usr/bin/mkfs.erofs"));
    mkfs.args(["-zlz4hc", "--all-root", "-x-1", "-T7", "--quiet"]);
    mkfs.arg("-U00000000-0000-0000-0000-000000000000");
    assert!(mkfs.arg(&disk).arg(&tree).status().unwrap().success());
    fs::read(disk).unwrap()
}

fn numbers() -> String {
    (0..4000).map(|n| format!("line {n}\n")).collect()
}

static SAMPLE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    file_system(|tree| {
        fs::create_dir_all(tree.join("a/empty")).unwrap();
        fs::create_dir(tree.join("b")).unwrap();
        fs::write(tree.join("a/numbers"), numbers()).unwrap();
        fs::set_permissions(tree.join("a/numbers"), PermissionsExt::from_mode(0o4755)).unwrap();
        fs::hard_link(tree.join("a/numbers"), tree.join("a.twin")).unwrap();
        symlink("/etc/passwd", tree.join("link")).unwrap();
    })
});

fn inode(data: &[u8], path: &str) -> u64 {
    let files = EroFS::new(SliceImage::new(data)).unwrap();
    let mut all = files.walk_dir("/").unwrap().map(Result::unwrap);
    all.find(|it| it.dir_entry.path().as_bytes() == path.as_bytes()).unwrap().inode.id()
}

#[track_caller]
fn refused(data: &[u8], complaint: &str) {
    let error = list(data).expect_err(complaint).to_string();
    assert!(error.contains(complaint), "no {complaint:?} in {error:?}");
}

#[test]
fn what_mkfs_wrote_is_listed() {
    let listing = list(&SAMPLE).unwrap();
    let entries = listing.entries();
    assert!(entries.keys().eq(["/", "/a", "/a.twin", "/a/empty", "/a/numbers", "/b", "/link"]));
    let size = numbers().len() as u64;
    let sha256 = Sha256Digest::of(numbers().as_bytes());
    let content = Content::File { size, sha256 };
    let expected = Entry {
        content,
        mode: 0o4755,
        uid: 0,
        gid: 0,
        modified: 7,
        attributes: None,
        hard_link_to: None,
    };
    assert_eq!(entries["/a/numbers"], expected);
    assert_eq!(entries["/a.twin"], Entry { hard_link_to: Some("/a/numbers".into()), ..expected });
    assert_eq!(entries["/link"].content, Content::Link { target: "/etc/passwd".into() });
}

#[test]
fn the_budget_bounds_the_work_and_counts_a_hard_link_once() {
    let size = numbers().len() as u64;
    assert!(list_within(&SAMPLE, size).unwrap_err().to_string().contains("expands past"));
    assert!(list_within(&SAMPLE, size + 1000).is_ok());
}

#[test]
fn the_most_compressible_file_is_within_the_budget() {
    let data = file_system(|tree| fs::write(tree.join("zeros"), vec![0; 8 << 20]).unwrap());
    assert_eq!(list(&data).unwrap().entries().len(), 2);
}

#[test]
fn a_folder_with_two_names_is_refused() {
    let mut data = SAMPLE.clone();
    let [a, b] = ["/a", "/b"].map(|path| inode(&data, path).to_le_bytes());
    // A directory entry: the inode, the name's offset, and the type.
    let at = data.windows(11).position(|it| it.starts_with(&b) && it[10] == 2).unwrap();
    data[at..][..8].copy_from_slice(&a);
    refused(&data, "two names");
}

#[test]
fn an_endless_link_is_refused() {
    let mut data = SAMPLE.clone();
    let at = usize::try_from(inode(&data, "/link")).unwrap() * 32;
    data[at + 8..][..4].copy_from_slice(&5000_u32.to_le_bytes());
    refused(&data, "a link has 5000 bytes");
}

#[test]
fn a_name_that_linux_could_not_find_is_refused() {
    let name = |n: usize| format!("{n:03}{}", "x".repeat(200));
    let mut data =
        file_system(|tree| (100..130).for_each(|n| fs::write(tree.join(name(n)), "").unwrap()));
    assert_eq!(list(&data).unwrap().entries().len(), 31);
    // The first block ends with this name, and stays in order within itself.
    let at = data.windows(4).position(|it| it == b"117x").unwrap();
    data[at] = b'9';
    refused(&data, "out of order");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(sealroom_tests::in_ci_or_soak(256, 50_000)))]

    /// The inodes and indexes follow the superblock, which starts at 1024.
    #[test]
    fn damage_never_panics_or_unfolds(
        damage in prop::collection::vec((prop_oneof![3 => 1024..2048_usize, 1 => 0..SAMPLE.len()], any::<u8>()), 1..6),
    ) {
        let mut data = SAMPLE.clone();
        damage.into_iter().for_each(|(offset, byte)| data[offset] = byte);
        prop_assert!(list(&data).map_or(0, |listing| listing.entries().len()) < 20);
    }
}
