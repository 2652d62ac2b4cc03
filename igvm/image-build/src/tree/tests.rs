use proptest::prelude::*;
use tempfile::TempDir;

use super::*;

fn new_tree() -> (TempDir, Tree) {
    let outer = tempfile::tempdir().unwrap();
    let tree = Tree::create(outer.path().join("tree")).unwrap();
    (outer, tree)
}

/// Members are a kind, a path, a mode, and the content or target. Names go in unchecked.
fn archive(members: &[(EntryType, &str, u32, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for &(kind, path, mode, text) in members {
        let mut header = tar::Header::new_old();
        let (content, target) = if kind.is_file() { (text, "") } else { ("", text) };
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(if mode & 0o2000 == 0 { 0 } else { 42 });
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

/// The tree as `mkfs.erofs` is told of it.
fn describe(tree: &Tree) -> Vec<String> {
    let mut bytes = Vec::new();
    tree.write_archive(&mut bytes).unwrap();
    let line = |member: io::Result<tar::Entry<'_, &[u8]>>| {
        let member = member.unwrap();
        let header = member.header();
        let (uid, gid) = (header.uid().unwrap(), header.gid().unwrap());
        let target = member.link_name().unwrap().map(|it| format!(" {}", it.display()));
        let (path, mode) = (member.path().unwrap(), header.mode().unwrap());
        format!("{} {uid}:{gid} {mode:o}{}", path.display(), target.unwrap_or_default())
    };
    tar::Archive::new(&bytes[..]).entries().unwrap().map(line).collect()
}

#[test]
fn an_archive_unpacks_through_links_and_keeps_its_owners_modes_and_hard_links() {
    let (_outer, tree) = new_tree();
    let bytes = archive(&[
        (EntryType::Symlink, "./bin", 0o777, "/usr/bin"),
        (EntryType::Directory, "./bin/", 0o2700, ""),
        (EntryType::Directory, "./usr/bin/", 0o755, ""),
        (EntryType::Regular, "./bin/su", 0o4750, "code"),
        (EntryType::Link, "./bin/su2", 0o4750, "./bin/su"),
        (EntryType::Regular, "./key", 0o600, ""),
        (EntryType::Regular, "./unwanted", 0o644, ""),
    ]);
    tree.add_archive(&bytes[..], |path| path != "/unwanted").unwrap();
    let expected = [
        "./ 0:0 755",
        "./bin 0:0 777 /usr/bin",
        "./key 0:0 600",
        "./usr 0:0 755",
        "./usr/bin 0:42 2700",
        "./usr/bin/su 0:0 4750",
        "./usr/bin/su2 0:0 4750 ./usr/bin/su",
    ];
    assert_eq!(describe(&tree), expected);
    let on_host = tree.locate("/bin/su").unwrap().metadata().unwrap().permissions().mode();
    assert_eq!(on_host & 0o7777, 0o755);

    tree.save().unwrap();
    let (_outer, copy) = new_tree();
    copy.add_tree(&Tree::load(tree.folder().to_owned()).unwrap()).unwrap();
    assert_eq!(describe(&copy), expected);
    assert_eq!(fs::read(copy.locate("/bin/su2").unwrap()).unwrap(), b"code");
}

#[test]
fn attributes_follow_hard_links_and_go_with_what_is_removed_or_replaced() {
    let (_outer, tree) = new_tree();
    for path in ["/a", "/d/a", "/d.e"] {
        tree.add_file(path, io::empty(), false).unwrap();
        tree.set_owner_and_mode(path, 1, 1, 0o4700).unwrap();
    }
    tree.add_hard_link(Path::new("/b"), Path::new("/a")).unwrap();
    tree.set_owner_and_mode("/a", 2_000_000_000, 7, 0o1600).unwrap();
    tree.remove("/d").unwrap();
    for path in ["/a", "/d/a"] {
        tree.add_file(path, io::empty(), false).unwrap();
    }
    assert_eq!(
        describe(&tree)[1..],
        ["./a 0:0 644", "./b 2000000000:7 1600", "./d 0:0 755", "./d/a 0:0 644", "./d.e 1:1 4700"]
    );
    let error = tree.set_owner_and_mode("/a", 0, 2_000_000_001, 0o644).unwrap_err().to_string();
    assert_eq!(error, "expected a group ID of at most 2000000000, found 2000000001");
    assert!(tree.set_owner_and_mode("/absent", 0, 0, 0o644).is_err());
}

#[test]
fn a_link_to_the_build_machine_neither_reads_nor_writes_there() {
    let (outer, tree) = new_tree();
    let outside = outer.path().join("outside");
    fs::write(&outside, "private").unwrap();
    tree.add_link("/file", &outside).unwrap();
    tree.add_link("/folder", outer.path()).unwrap();
    for target in ["file", "folder/outside", "../outside"] {
        let bytes = archive(&[(EntryType::Link, "stolen", 0o644, target)]);
        assert!(tree.add_archive(&bytes[..], |_| true).is_err(), "{target}");
    }
    for path in ["/file", "/folder/outside", "../outside"] {
        tree.add_file(path, &b"changed"[..], false).unwrap();
    }
    assert_eq!(fs::read(&outside).unwrap(), b"private");
}

#[test]
fn devices_link_loops_and_files_in_place_of_folders_are_refused() {
    let (_outer, tree) = new_tree();
    tree.add_link("/loop", "loop").unwrap();
    tree.add_folder("/folder").unwrap();
    for (kind, path, complaint) in [
        (EntryType::Char, "null", "/null: expected a file, folder or link"),
        (EntryType::Regular, "loop/a", "more than 40 links"),
        (EntryType::Regular, "folder", "Is a directory"),
        (EntryType::Regular, "folder/..", "ends in a name"),
    ] {
        let bytes = archive(&[(kind, path, 0o644, "")]);
        let error = tree.add_archive(&bytes[..], |_| true).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}

proptest! {
    #[test]
    fn no_archive_writes_outside_the_tree(
        members in prop::collection::vec(
            (
                prop::sample::select(vec![EntryType::Regular, EntryType::Directory, EntryType::Symlink, EntryType::Link]),
                "((a|b|\\.\\.)/)?(a|b)",
                "a|b|\\.\\.|\\.\\./a",
            ),
            1..8,
        ),
    ) {
        // Deep enough that even a broken tree stays within the test's own folder.
        let outer = tempfile::tempdir().unwrap();
        let parent = outer.path().join("d/".repeat(20));
        fs::create_dir_all(&parent).unwrap();
        let tree = Tree::create(parent.join("tree")).unwrap();
        for (kind, path, text) in &members {
            let _ = tree.add_archive(&archive(&[(*kind, path, 0o644, text)])[..], |_| true);
        }
        let everything = Tree::open(outer.path().to_owned()).list("/").unwrap();
        prop_assert_eq!(everything.len(), 21 + tree.list("/").unwrap().len());
    }
}
