use std::fs;
use std::io::Write;

use proptest::prelude::*;
use tempfile::TempDir;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::*;
use crate::python::Target;

/// Installs a wheel of `members` into the folder's `tree`.
fn install(members: &[(&str, &str)]) -> (TempDir, io::Result<()>) {
    install_with_room(MAX_MEMBERS, members)
}

/// The same, after other wheels that left room for only so many members.
fn install_with_room(room: usize, members: &[(&str, &str)]) -> (TempDir, io::Result<()>) {
    let folder = tempfile::tempdir().unwrap();
    let wheel = folder.path().join("wheel");
    let mut writer = ZipWriter::new(File::create(&wheel).unwrap());
    for (name, text) in members {
        writer.start_file(*name, SimpleFileOptions::default()).unwrap();
        writer.write_all(text.as_bytes()).unwrap();
    }
    writer.finish().unwrap();
    let python = Interpreter {
        program: "/bin/python3".into(),
        prefix: "/prefix".into(),
        site: "/prefix/site".into(),
        target: Target { python_minor: 11, glibc_minor: None },
    };
    let tree = Tree::create(folder.path().join("tree")).unwrap();
    let result =
        Installer { members: MAX_MEMBERS - room, ..Installer::new(&tree, &python) }.install(&wheel);
    (folder, result)
}

#[test]
fn each_member_goes_where_the_format_says() {
    let (folder, result) = install(&[
        ("a/b.py", "module"),
        ("a-1.data/platlib/c.so", "code"),
        ("a-1.data/data/share/d", "data"),
        ("a-1.data/scripts/e", "#!python -u\nscript"),
        ("a-1.dist-info/entry_points.txt", "[console_scripts]\r\nf = a.b:C.main [x]\n[other]\n?"),
    ]);
    result.unwrap();
    let read = |path| fs::read_to_string(folder.path().join("tree/prefix").join(path)).unwrap();
    assert_eq!(["site/a/b.py", "site/c.so", "share/d"].map(read), ["module", "code", "data"]);
    assert_eq!(read("bin/e"), "#!/bin/python3\nscript");
    assert!(read("bin/f").starts_with("#!/bin/python3\nimport sys\nfrom a.b import C\n"));
    assert!(read("site/a-1.dist-info/entry_points.txt").ends_with('?'));
}

#[test]
fn escapes_and_bombs_are_refused() {
    let zeros = "\0".repeat(4 << 20);
    for (name, text, complaint) in [
        ("../a", "", "inside the wheel"),
        ("/etc/passwd", "", "inside the wheel"),
        ("a.data/else/b", "", "expected purelib"),
        ("a.dist-info/entry_points.txt", "[gui_scripts]\n../a = b:c", "expected NAME"),
        ("a.dist-info/entry_points.txt", "[gui_scripts]\na = b;evil:c", "expected NAME"),
        ("a", &zeros, "100 times its size"),
    ] {
        let error = install(&[(name, text)]).1.unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn implied_folders_and_commands_count_as_members() {
    let commands = "[console_scripts]\na = b:c\nd = e:f";
    // Both counts include `/prefix` and `/prefix/site`.
    for (members, count) in [
        (&[("a/b/c", ""), ("a/b/d", "")][..], 6),
        (&[("a.dist-info/entry_points.txt", commands)], 7),
    ] {
        install_with_room(count, members).1.unwrap();
        let error = install_with_room(count - 1, members).1.unwrap_err().to_string();
        assert!(error.contains("more than 500000 members"), "{error}");
    }
}

#[test]
fn a_pinned_name_is_one_wheels_file() {
    for name in ["../a-1-py3-none-any.whl", "-r-1-py3-none-any.whl", "a-1-b-c-d.tar.gz", "a.whl"] {
        assert!(FileName::try_from(name.to_owned()).is_err(), "{name}");
    }
}

proptest! {
    #[test]
    fn no_member_leaves_the_prefix(name in "(a\\.data/(data|scripts|purelib)/)?(/|\\.\\.|\\.|a){1,6}") {
        let (folder, _) = install(&[(&name, "")]);
        let tree = Tree::open(folder.path().join("tree"));
        prop_assert!(tree.list("/").unwrap().iter().all(|(path, _)| path.starts_with("/prefix")));
    }
}
