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
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

fn describe(tree: &Tree) -> Vec<String> {
    let line = |(path, _): (PathBuf, FileType)| {
        let mode = tree.on_host(&path).symlink_metadata().unwrap().permissions().mode();
        format!("{} {mode:o}", path.display())
    };
    tree.list("/").unwrap().into_iter().map(line).collect()
}

#[test]
fn an_archive_unpacks_through_links_and_loses_its_special_modes() {
    let (_outer, tree) = new_tree();
    let bytes = archive(&[
        (EntryType::Symlink, "./bin", 0o777, "/usr/bin"),
        (EntryType::Directory, "./bin/", 0o2700, ""),
        (EntryType::Regular, "./bin/su", 0o4750, "code"),
        (EntryType::Link, "./bin/su2", 0o4750, "./bin/su"),
        (EntryType::Regular, "./key", 0o600, ""),
        (EntryType::Regular, "./unwanted", 0o644, ""),
    ]);
    tree.add_archive(&bytes[..], |path| path != "/unwanted").unwrap();
    let expected = [
        "/bin 120777",
        "/key 100644",
        "/usr 40755",
        "/usr/bin 40755",
        "/usr/bin/su 100755",
        "/usr/bin/su2 100755",
    ];
    assert_eq!(describe(&tree), expected);

    let (_outer, copy) = new_tree();
    copy.add_tree(&tree).unwrap();
    assert_eq!(describe(&copy), expected);
    assert_eq!(fs::read(copy.locate("/bin/su2").unwrap()).unwrap(), b"code");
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
