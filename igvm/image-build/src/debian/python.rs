//! Python's bytecode. The guest's root file system is read-only, so without it every import compiles its source
//! again.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::command_from;
use crate::cache::Store;
use crate::error::{BuildError, WithPath};
use crate::tree::{self, Tree};
use crate::{Progress, tool};

const PYTHON: &str = "/usr/bin/python3";

/// Unchecked hashes hold no time, and spare each import a reading of its source.
const COMPILE: &str = r#"
import py_compile, sys
with open(sys.argv[1]) as sources:
    for source in sources.read().split("\0")[:-1]:
        try:
            py_compile.compile(sys.argv[2] + source, dfile=source, doraise=True,
                               invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
        except py_compile.PyCompileError:
            pass  # Some wheels ship templates, or code for other versions.
"#;

/// Compiles the tree's Python library with the tree's own interpreter, if it has one.
pub(super) fn compile(store: &Store<'_>, tree: &Tree) -> Result<(), BuildError> {
    if !tree.locate(PYTHON).and_then(|it| it.try_exists()).with_path(tree.folder())? {
        return Ok(());
    }
    store.report(Progress::CompilingPython);
    compile_beneath(tree, "/usr/lib", tree)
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
