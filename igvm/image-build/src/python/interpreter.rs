//! The Python of an image's base system, found by looking at its files and never by running it.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::Base;
use crate::error::{BuildError, WithPath};
use crate::tree::{self, Tree};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const GLIBC: [&str; 3] = ["/lib/x86_64-linux-gnu/libc.so.6", "/lib64/libc.so.6", "/lib/libc.so.6"];
const GLIBC_BANNER: &[u8] = b"release version 2.";
const MAX_GLIBC_BYTES: u64 = 32 << 20;
const MUSL: &str = "/lib/ld-musl-x86_64.so.1";

pub(super) struct Interpreter {
    pub(super) program: PathBuf,
    /// Where wheels' scripts and data go.
    pub(super) prefix: PathBuf,
    /// Where their modules go.
    pub(super) site: PathBuf,
    pub(super) target: Target,
}

/// What decides whether a wheel fits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Target {
    /// The N of Python 3.N.
    pub(super) python_minor: u8,
    /// The N of glibc 2.N, or `None` for musl.
    pub(super) glibc_minor: Option<u8>,
}

impl Target {
    /// Platform tags, best first (PEP 600 and PEP 656).
    pub(super) fn platforms(self) -> Vec<String> {
        let Some(newest) = self.glibc_minor else {
            return vec!["musllinux_1_2_x86_64".to_owned(), "musllinux_1_1_x86_64".to_owned()];
        };
        let aliases = [(17, "2014"), (12, "2010"), (5, "1")];
        let with_alias = |minor| {
            let alias = aliases.iter().find(|it| it.0 == minor).map(|it| it.1.to_owned());
            [format!("_2_{minor}")].into_iter().chain(alias)
        };
        (5..=newest).rev().flat_map(with_alias).map(|it| format!("manylinux{it}_x86_64")).collect()
    }
}

impl Interpreter {
    pub(super) fn of(base: &Base) -> Result<Self, BuildError> {
        let tree = &base.tree;
        let folder = base.tree.folder();
        let path = base.process.environment.get("PATH").map_or(DEFAULT_PATH, String::as_str);
        let (program, python_minor) = find(tree, path)
            .with_path(folder)?
            .ok_or(BuildError::NoPython("python3 on its PATH"))?;
        let exists = |path| tree.locate(path).and_then(|it| it.try_exists()).with_path(folder);
        let glibc_minor = glibc_minor(tree).with_path(folder)?;
        if glibc_minor.is_none() && !exists(MUSL)? {
            return Err(BuildError::NoPython("glibc or musl"));
        }

        let own_prefix = program.ancestors().nth(2).unwrap_or(Path::new("/"));
        let (prefix, packages) = match own_prefix.to_str() {
            Some("/usr" | "/") if exists("/etc/debian_version")? => {
                ("/usr/local".into(), "dist-packages")
            }
            _ => (own_prefix.to_owned(), "site-packages"),
        };
        let site = prefix.join(format!("lib/python3.{python_minor}/{packages}"));
        Ok(Self { program, prefix, site, target: Target { python_minor, glibc_minor } })
    }
}

/// The first `python3` on `path`, and the version in the name of the file that it leads to.
fn find(tree: &Tree, path: &str) -> io::Result<Option<(PathBuf, u8)>> {
    for folder in path.split(':').filter(|folder| folder.starts_with('/')) {
        let program = Path::new(folder).join("python3");
        let file = tree.locate(&program)?;
        if file.try_exists()? {
            let minor =
                file.file_name().and_then(|it| it.to_str()?.strip_prefix("python3.")?.parse().ok());
            return Ok(minor.map(|minor| (program, minor)));
        }
    }
    Ok(None)
}

fn glibc_minor(tree: &Tree) -> io::Result<Option<u8>> {
    for path in GLIBC {
        let Some(file) = tree::unless_absent(File::open(tree.locate(path)?))? else { continue };
        let mut code = Vec::new();
        file.take(MAX_GLIBC_BYTES).read_to_end(&mut code)?;
        return Ok(memchr::memmem::find(&code, GLIBC_BANNER).and_then(|at| {
            let rest = code.get(at + GLIBC_BANNER.len()..)?;
            str::from_utf8(rest.split(|byte| !byte.is_ascii_digit()).next()?).ok()?.parse().ok()
        }));
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_base_gets_its_own_folder_and_platforms() {
        let folder = tempfile::tempdir().unwrap();
        let tree = Tree::open(folder.path().to_owned());
        let mut base = Base { tree, process: crate::oci::Process::default(), is_debian: false };
        let found = |base: &Base| match Interpreter::of(base) {
            Ok(it) => format!("{} {}", it.site.display(), it.target.platforms()[..2].join(" ")),
            Err(error) => error.to_string(),
        };
        let add = |base: &Base, path, text: &str| {
            base.tree.add_file(path, text.as_bytes(), true).unwrap()
        };
        assert!(found(&base).ends_with("no python3 on its PATH"));
        add(&base, "/usr/bin/python3.12", "");
        base.tree.add_link("/usr/bin/python3", "python3.12").unwrap();
        assert!(found(&base).ends_with("no glibc or musl"));
        add(&base, MUSL, "");
        assert!(found(&base).starts_with("/usr/lib/python3.12/site-packages musllinux_1_2"));
        add(&base, GLIBC[0], "\0GNU C Library stable release version 2.17.\n");
        add(&base, "/etc/debian_version", "");
        assert_eq!(
            found(&base),
            "/usr/local/lib/python3.12/dist-packages manylinux_2_17_x86_64 manylinux2014_x86_64"
        );
        base.tree.add_link("/venv/bin/python3", "/usr/bin/python3").unwrap();
        base.process.environment.insert("PATH".into(), "/venv/bin:/usr/bin".into());
        assert!(found(&base).starts_with("/venv/lib/python3.12/site-packages "));
    }
}
