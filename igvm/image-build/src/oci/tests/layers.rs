//! What layers do to the tree.

use std::fs;

use proptest::prelude::*;
use tar::EntryType::{Block, Char, Fifo, XGlobalHeader, XHeader};

use super::fixtures::*;
use crate::oci::limits::Limits;
use crate::oci::{Source, TREE, fill, pin};
use crate::tree::{Attributes, CAPABILITY_RECORD, Capability, Tree};

#[test]
fn each_kind_replaces_each_other_kind_and_folders_merge() {
    let lower: &[Entry<'_>] = &[
        (Directory, "./", ""),
        (Regular, "file", "old"),
        (Symlink, "link", "kept"),
        (Regular, "folder/inner", ""),
        (Regular, "folder2/inner", ""),
        (Regular, "kept/old", "old"),
        (Symlink, "link2", "kept/old"),
    ];
    let upper: &[Entry<'_>] = &[
        (Directory, "file", ""),
        (Directory, "link/", ""),
        (Regular, "/folder", "new"),
        (Symlink, "folder2", "/kept"),
        (Regular, "kept/", ""),
        (Regular, "folder2/through", "new"),
        (Regular, "link2", "new"),
    ];
    let expected = [
        "/file/",
        "/folder = new",
        "/folder2 -> /kept",
        "/kept/",
        "/kept/old = old",
        "/kept/through = new",
        "/link/",
        "/link2 = new",
    ];
    assert_eq!(stack(&[lower, upper]).unwrap(), expected);
}

#[test]
fn a_whiteout_never_follows_a_link() {
    let lower: &[Entry<'_>] =
        &[(Regular, "usr/lib/a", ""), (Symlink, "lib", "usr/lib"), (Symlink, "gone", "usr")];
    let upper: &[Entry<'_>] = &[
        (Directory, "lib", ""),
        (Regular, "lib/.wh..wh..opq", ""),
        (Regular, "lib/.wh.a", ""),
        (Regular, ".wh.gone", ""),
        (Regular, "usr/lib/a/.wh.under a file", ""),
        (Regular, "absent/.wh.a", ""),
    ];
    assert_eq!(stack(&[lower, upper]).unwrap(), ["/lib/", "/usr/", "/usr/lib/", "/usr/lib/a = "]);
    let opaque_root: &[Entry<'_>] = &[(Regular, "new", ""), (Regular, ".wh..wh..opq", "")];
    assert_eq!(stack(&[lower, opaque_root]).unwrap(), ["/new = "]);
}

#[test]
fn hard_links_keep_their_content_and_devices_are_left_out() {
    let lower: &[Entry<'_>] = &[(Regular, "a", "one"), (Regular, "null", "")];
    let upper: &[Entry<'_>] = &[
        (Link, "a", "a"),
        (Link, "b", "./a"),
        (Regular, "a", "two"),
        (Symlink, "c", "nowhere"),
        (Link, "d", "c"),
        (Char, "null", ""),
        (Block, "disk", ""),
        (Fifo, "pipe", ""),
        (Link, "pipe2", "pipe"),
        (Regular, "pipe", "file"),
        (Link, "pipe3", "pipe"),
    ];
    let expected =
        ["/a = two", "/b = one", "/c -> nowhere", "/d -> nowhere", "/pipe = file", "/pipe3 = file"];
    assert_eq!(stack(&[lower, upper]).unwrap(), expected);
}

#[test]
fn long_names_and_sparse_files_are_read() {
    let name = "n".repeat(200);
    let record = format!("210 path={name}\n");
    let entries = [
        (XGlobalHeader, "global", "13 comment=a\n"),
        (XHeader, "pax", &record),
        (Regular, "cut short", "pax"),
        (Symlink, &name[1..], &name),
    ];
    let found = Layout::of(&[tar(&entries), sparse(2)]).unpack().unwrap();
    let link = format!("/{} -> {name}", &name[1..]);
    assert_eq!(found, [link, format!("/{name} = pax"), "/sparse = \0\0end".to_owned()]);
}

#[test]
fn owners_modes_and_capabilities_are_kept_whatever_bytes_they_hold() {
    // CAP_DAC_OVERRIDE and CAP_FOWNER make the byte 0x0a. Revision 3 adds the last four.
    let mut capability = [0; 24];
    capability[..6].copy_from_slice(&[1, 0, 0, 3, 0x0a, 0x0a]);
    let mut lower = tar::Builder::new(Vec::new());
    let records = [
        (CAPABILITY_RECORD, &capability[..]),
        ("comment", b"\n16 path=smuggle\n"),
        ("gid", b"1999999999"),
        ("path", b"d/two\nlines"),
        ("uid", b"33"),
    ];
    lower.append_pax_extensions(records).unwrap();
    let mut lower = lower.get_ref().clone();
    lower.extend(tar(&[(Regular, "cut short", "#!"), (Directory, "d", "")]));
    let upper = tar(&[(Link, "d/again", "d/two\nlines"), (Regular, "d/key", "")]);
    let layout = Layout::of(&[lower, upper]);
    let source = Source { path: layout.folder(), tag: None };
    fill(layout.0.path(), &source, &pin(&source).unwrap(), &Limits::PRODUCTION).unwrap();

    let tree = Tree::load(layout.0.path().join(TREE)).unwrap();
    capability[3] = 2;
    let capability = Some(Capability(*capability.first_chunk().unwrap()));
    let program = Attributes { uid: 33, gid: 1_999_999_999, mode: 0o4700, capability };
    let private = Attributes::new(0, 0, 0o600).unwrap();
    assert_eq!(
        ["/d/two\nlines", "/d/again", "/d/key", "/d"].map(|path| tree.attributes(path).unwrap()),
        [program, program, private, private]
    );
}

#[test]
fn a_member_that_makes_no_sense_is_named() {
    let cases: [(&[Entry<'_>], &str); 17] = [
        (&[(Regular, "a/../b", "")], "layer 1: a/../b: expected a path without `..`"),
        (&[(Link, "a", "../b")], "without `..`"),
        (&[(Regular, "a/.wh...", "")], "must name a file"),
        (&[(Regular, "a/.wh.", "")], "must name a file"),
        (&[(Regular, ".wh.a/b", "")], "cannot be a folder"),
        (&[(Regular, ".", "")], "ends in a name"),
        (&[(Symlink, "a", "")], "without a target"),
        (&[(Link, "a", "\x1b[2J")], "a: /\\u{1b}[2J: No such file"),
        (&[(Directory, "a", ""), (Link, "b", "a")], "found one to a folder"),
        (&[(Symlink, "a", "a"), (Regular, "a/b", "")], "more than 40 links"),
        (&[(Directory, "a", "hidden")], "expected no content"),
        (&[(EntryType::new(b'V'), "a", "")], "unknown type of member 'V'"),
        (&[(XHeader, "x", "22 GNU.sparse.major=1\n"), (Regular, "a", "")], "in pax form"),
        (&[(XHeader, "x", "13 path=a\nb\n"), (Regular, "a", "")], "a pax record is damaged"),
        (&[(XHeader, "x", "8 a=b\nc\n10 size=9\n"), (Regular, "a", "")], "the pax size of 9 bytes"),
        (
            &[(XHeader, "x", "18 uid=2000000001\n"), (Regular, "a", "")],
            "a: expected a user ID of at most 2000000000, found 2000000001",
        ),
        (
            &[(XHeader, "x", "38 SCHILY.xattr.security.capability=a\n"), (Regular, "a", "")],
            "expected file capabilities of revision 2 or 3",
        ),
    ];
    for (entries, complaint) in cases {
        assert_refused(stack(&[entries]), complaint);
    }
    let cut = tar(&[(Regular, "a", "content")])[..515].to_vec();
    assert_refused(Layout::of(&[cut]).unpack(), "ends inside this file");
    assert_refused(Layout::of(&[vec![b'x'; 512]]).unpack(), "not a valid tar archive");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn whiteouts_hide_only_lower_layers_in_any_order(
        upper in Just(vec![
            (Regular, "a/b/new", "new"),
            (Regular, "a/.wh..wh..opq", ""),
            (Regular, ".wh.same", ""),
            (Regular, "same", "new"),
            (Regular, ".wh.gone", ""),
            (Regular, "kept/.wh.one", ""),
        ]).prop_shuffle(),
    ) {
        let lower = ["a/b/old", "a/old", "same/old", "gone/old", "kept/one", "kept/two"];
        prop_assert_eq!(
            stack(&[&lower.map(|path| (Regular, path, "old")), &upper]).unwrap(),
            ["/a/", "/a/b/", "/a/b/new = new", "/kept/", "/kept/two = old", "/same = new"]
        );
    }

    #[test]
    fn nothing_outside_the_tree_is_read_or_touched(
        targets in prop::array::uniform2("\\.\\.|\\.\\./a|\\.\\./b|OUTSIDE|OUTSIDE/a|OUTSIDE/b"),
        members in prop::collection::vec(
            (
                prop::sample::select(vec![Regular, Directory, Symlink, Link, Fifo]),
                "((a|b|etc)/){0,2}(a|b|etc|\\.wh\\.a|\\.wh\\.b|\\.wh\\.\\.wh\\.\\.opq)",
                "(a/|b/)?(a|b)",
            ),
            1..5,
        ),
    ) {
        // Deep enough that even a broken tree stays within the test's own folder.
        let outer = tempfile::tempdir().unwrap();
        let entry = outer.path().join("d/".repeat(12));
        fs::create_dir_all(entry.join("a")).unwrap();
        let secrets = ["a/a", "a/b", "b"].map(|name| entry.join(name));
        secrets.iter().for_each(|path| fs::write(path, "private").unwrap());

        let [a, b] = targets.map(|it| it.replace("OUTSIDE", entry.to_str().unwrap()));
        let mut layers = vec![tar(&[(Symlink, "a", &a), (Symlink, "b", &b)])];
        layers.extend(members.iter().map(|(kind, path, text)| {
            tar(&[(*kind, path, if matches!(kind, Directory | Fifo) { "" } else { text })])
        }));
        let layout = Layout::of(&layers);
        let source = Source { path: layout.folder(), tag: None };
        let finished = fill(&entry, &source, &pin(&source).unwrap(), &Limits::PRODUCTION).is_ok();

        let tree = Tree::open(entry.join(TREE));
        let inside = tree.list("/").unwrap();
        let everything = Tree::open(outer.path().to_owned()).list("/").unwrap();
        prop_assert_eq!(everything.len(), 17 + 2 * usize::from(finished) + inside.len());
        prop_assert!(secrets.iter().all(|path| fs::read(path).unwrap() == b"private"));
        for (path, _) in inside.iter().filter(|(_, kind)| kind.is_file()) {
            prop_assert_ne!(fs::read(tree.locate(path).unwrap()).unwrap(), b"private");
        }
    }

    #[test]
    fn a_damaged_layer_gives_the_same_files_or_an_error(
        form in 0..3_usize,
        at: prop::sample::Index,
        flip in 1..=255_u8,
    ) {
        let plain = tar(&[(Regular, "a", &"content ".repeat(40)), (Link, "b", "a")]);
        let mut stored = [plain.clone(), gzip(&plain), zstd(&plain)][form].clone();
        *at.get_mut(&mut stored) ^= flip;
        let layers = [plain];
        match Layout::with(&config(&layers), &[stored]).unpack() {
            Ok(found) => prop_assert_eq!(found, Layout::of(&layers).unpack().unwrap()),
            Err(error) => prop_assert!(error.contains("layer 1: "), "{}", error),
        }
    }
}
