//! dpkg's database, as it would be had dpkg installed the packages. apt then adds to them.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use md5::{Digest, Md5};

use crate::error::invalid;
use crate::tree::{Tree, unless_absent};

const DATABASE: &str = "/var/lib/dpkg";
/// For a whole control archive. The largest lists of checksums and symbols have a few MiB.
const MAX_CONTROL_BYTES: u64 = 64 << 20;
const SCRIPTS: [&str; 5] = ["config", "postinst", "postrm", "preinst", "prerm"];

/// A package whose files are in the tree.
pub(super) struct Unpacked {
    /// The files of its control archive, by name.
    control: BTreeMap<String, Vec<u8>>,
    /// All that it ships, with what the build leaves out.
    paths: Vec<PathBuf>,
}

impl Unpacked {
    /// `control` is the package's control archive, uncompressed.
    pub(super) fn new(control: impl Read, paths: Vec<PathBuf>) -> io::Result<Self> {
        let mut files = BTreeMap::new();
        for member in tar::Archive::new(control.take(MAX_CONTROL_BYTES)).entries()? {
            let mut member = member?;
            if member.header().entry_type().is_file() {
                let name = member.path()?.file_name().unwrap_or_default().display().to_string();
                member.read_to_end(files.entry(name).or_default())?;
            }
        }
        Ok(Self { control: files, paths })
    }

    /// A file of the control archive. Empty if there is none.
    pub(super) fn text(&self, name: &str) -> String {
        self.control.get(name).map(|it| String::from_utf8_lossy(it).into()).unwrap_or_default()
    }

    /// dpkg's name for it, which has the architecture if several can be installed at once.
    fn name(&self) -> io::Result<String> {
        let control = self.text("control");
        let field = |name| control.lines().find_map(|it| it.strip_prefix(name)).map(str::trim);
        match (field("Package:"), field("Multi-Arch:"), field("Architecture:")) {
            (Some(name), Some("same"), Some(architecture)) => Ok(format!("{name}:{architecture}")),
            (Some(name), ..) => Ok(name.to_owned()),
            _ => Err(invalid("a package's control file has no Package field")),
        }
    }

    /// Its paragraph in the status file. The checksums let dpkg tell whether a file was edited.
    fn status(&self, tree: &Tree) -> io::Result<String> {
        let mut status = self.text("control").trim_end().to_owned();
        status += "\nStatus: install ok installed\n";
        let mut heading = "Conffiles:\n";
        for path in self.text("conffiles").lines().filter(|line| line.starts_with('/')) {
            if let Some(content) = unless_absent(fs::read(tree.locate(path)?))? {
                status += &format!("{heading} {path} {}\n", hex::encode(Md5::digest(content)));
                heading = "";
            }
        }
        Ok(status + "\n")
    }

    fn list(&self) -> Vec<u8> {
        let lines = self.paths.iter().map(|path| match path.as_os_str().as_bytes() {
            b"/" => b"/.\n".to_vec(),
            path => [path, b"\n"].concat(),
        });
        lines.flatten().collect()
    }
}

/// Records `packages` as installed. Call it before any of their files is edited.
pub(super) fn write(tree: &Tree, packages: &[Unpacked]) -> io::Result<()> {
    let add = |path: &str, content: &[u8], executable| {
        tree.add_file(Path::new(DATABASE).join(path), content, executable)
    };
    let mut status = String::new();
    let mut triggers = BTreeMap::from([("Unincorp".to_owned(), String::new())]);
    for package in packages {
        let name = package.name()?;
        status += &package.status(tree)?;
        add(&format!("info/{name}.list"), &package.list(), false)?;
        for (file, content) in package.control.iter().filter(|(file, _)| *file != "control") {
            add(&format!("info/{name}.{file}"), content, SCRIPTS.contains(&file.as_str()))?;
        }
        for (file, line) in package.text("triggers").lines().filter_map(|it| interest(it, &name)) {
            triggers.entry(file).or_default().push_str(&line);
        }
    }
    for (file, lines) in triggers {
        add(&format!("triggers/{file}"), lines.as_bytes(), false)?;
    }
    add("info/format", b"1\n", false)?;
    add("status", status.as_bytes(), false)
}

/// If `line` of a package's `triggers` declares an interest: dpkg's file for it, and the line there.
fn interest(line: &str, package: &str) -> Option<(String, String)> {
    let mut words = line.split_whitespace();
    let suffix = match words.next()? {
        "interest" | "interest-await" => "",
        "interest-noawait" => "/noawait",
        _ => return None,
    };
    Some(match words.next()? {
        path if path.starts_with('/') => ("File".to_owned(), format!("{path} {package}{suffix}\n")),
        name => (name.to_owned(), format!("{package}{suffix}\n")),
    })
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::tool;

    fn unpacked(control: &[(&str, &str)], paths: &[&str]) -> Unpacked {
        let mut archive = tar::Builder::new(Vec::new());
        for (name, text) in control {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            archive.append_data(&mut header, format!("./{name}"), text.as_bytes()).unwrap();
        }
        let paths = paths.iter().map(PathBuf::from).collect();
        Unpacked::new(&archive.into_inner().unwrap()[..], paths).unwrap()
    }

    #[test]
    fn dpkg_reads_the_database() {
        let folder = tempfile::tempdir().unwrap();
        let tree = Tree::create(folder.path().join("tree")).unwrap();
        tree.add_file("/etc/a.conf", &b"abc"[..], false).unwrap();
        let control = "Package: liba\nVersion: 1\nArchitecture: amd64\nMulti-Arch: same\n\
                       Maintainer: none\nDescription: a\n more\n";
        let files = [
            ("control", control),
            ("conffiles", "/etc/a.conf\nremove-on-upgrade /etc/old\n"),
            ("triggers", "# interest no\ninterest-noawait /usr/a\ninterest b\nactivate c\n"),
        ];
        write(&tree, &[unpacked(&files, &["/", "/etc", "/etc/a.conf"])]).unwrap();

        let query = |words: &[&str]| {
            let mut query = Command::new("dpkg-query");
            query.arg("--admindir").arg(tree.locate(DATABASE).unwrap()).args(words);
            String::from_utf8(tool::run(&mut query, "query").unwrap()).unwrap()
        };
        assert_eq!(
            query(&["-W", "-f", "${Status}${Conffiles}"]),
            "install ok installed /etc/a.conf 900150983cd24fb0d6963f7d28e17f72"
        );
        assert_eq!(query(&["-S", "/etc/a.conf"]), "liba:amd64: /etc/a.conf\n");
        let triggers = tree.list(format!("{DATABASE}/triggers")).unwrap().into_iter();
        let read = |path: PathBuf| fs::read_to_string(tree.locate(path).unwrap()).unwrap();
        assert_eq!(
            triggers.map(|(path, _)| read(path)).collect::<Vec<_>>(),
            ["/usr/a liba:amd64/noawait\n", "", "liba:amd64\n"]
        );

        let nameless = write(&tree, &[unpacked(&[], &[])]).unwrap_err();
        assert!(nameless.to_string().contains("no Package field"));
    }
}
