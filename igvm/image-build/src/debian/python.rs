//! Python's bytecode. Without it, each sandbox would compile every module that it imports.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::command_from;
use crate::cache::Store;
use crate::error::{BuildError, WithPath};
use crate::root::FILE_TIME;
use crate::tree::{self, Tree};
use crate::{Progress, tool};

const PYTHON: &str = "/usr/bin/python3";

/// Bytecode records the time that its source has in the image, so Python notices a later edit.
const COMPILE: &str = r#"
import os, py_compile, sys
with open(sys.argv[1]) as sources:
    for source in sources.read().split("\0")[:-1]:
        os.utime(sys.argv[2] + source, (int(sys.argv[3]),) * 2)
        try:
            py_compile.compile(sys.argv[2] + source, dfile=source, doraise=True,
                               invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
        except py_compile.PyCompileError:
            pass  # Some wheels ship templates, or code for other versions.
"#;

/// Compiles the tree's Python library with the tree's own interpreter, if it has one.
pub(super) fn compile(store: &Store<'_>, tree: &Tree) -> Result<(), BuildError> {
    if !tree.locate(PYTHON).and_then(|it| it.try_exists()).with_path(tree.folder())? {
        return Ok(());
    }
    store.report(Progress::CompilingPython);
    // The second has the helpers that the scripts of Python packages call.
    ["/usr/lib", "/usr/share"].iter().try_for_each(|library| compile_beneath(tree, library, tree))
}

/// Compiles what `tree` has in `library`/python3* with the interpreter of the Debian system
/// `base`. The code is read, and never run.
pub(crate) fn compile_beneath(tree: &Tree, library: &str, base: &Tree) -> Result<(), BuildError> {
    let list = tree.folder().with_file_name("python-sources");
    sources(tree, library).and_then(|sources| fs::write(&list, sources)).with_path(&list)?;
    let mut python = command_from(base, PYTHON)?;
    // With a fixed seed, sets are stored in a fixed order.
    python.envs([("PYTHONHOME", "usr"), ("PYTHONHASHSEED", "0"), ("PYTHONUTF8", "1")]);
    python.args(["-B", "-S", "-P", "-c", COMPILE]).arg(&list).arg(tree.folder());
    python.arg(FILE_TIME.to_string());
    tool::run(&mut python, "compile Python's modules").map(drop)
}

/// Links are left out: the interpreter would follow them into the build machine's files.
fn sources(tree: &Tree, library: &str) -> io::Result<Vec<u8>> {
    let prefix = format!("{library}/python3");
    let mut list = Vec::new();
    for (path, kind) in tree.list(library)? {
        let path = path.as_os_str().as_bytes();
        if kind.is_file() && path.starts_with(prefix.as_bytes()) && path.ends_with(b".py") {
            list.extend_from_slice(path);
            list.push(0);
        }
    }
    Ok(list)
}

/// Removes the bytecode of `source`, which Python would go on using after `source` was replaced.
pub(crate) fn forget_bytecode(tree: &Tree, source: &Path) -> io::Result<()> {
    let (folder, name) = tree::split(source)?;
    let Some(module) = name.as_bytes().strip_suffix(b".py") else {
        return Ok(());
    };
    let prefix = [module, b".cpython-"].concat();
    for (path, _) in tree.list(folder.join("__pycache__"))? {
        if path.file_name().is_some_and(|name| name.as_bytes().starts_with(&prefix)) {
            tree.vacate(&path)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_librarys_own_files_are_compiled() {
        let folder = tempfile::tempdir().unwrap();
        let tree = Tree::open(folder.path().to_owned());
        for path in ["python3.11/b.py", "python3/a.py", "python3/a.txt", "other/c.py"] {
            tree.add_file(format!("/usr/lib/{path}"), io::empty(), false).unwrap();
        }
        tree.add_link("/usr/lib/python3.11/sitecustomize.py", "/etc/site.py").unwrap();
        assert_eq!(
            sources(&tree, "/usr/lib").unwrap(),
            b"/usr/lib/python3/a.py\0/usr/lib/python3.11/b.py\0"
        );
    }
}
