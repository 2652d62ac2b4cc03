//! The manifest's own files and folders, pinned by their digests.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sealroom_util::Sha256Digest;
use sealroom_util::file::{Cause, FileError};
use serde::Serialize;

use crate::error::{BuildError, WithPath, invalid};
use crate::manifest::{self, Content, GuestPath, Manifest};
use crate::output::{self, Output};
use crate::tree::{self, Tree};
use crate::{debian, secrets};

/// The text of this file, for the root disk's cache key.
pub(crate) const RECIPE: &str = include_str!("files.rs");

const MAX_FILE_BYTES: u64 = 4 << 30;
const MAX_FOLDER_MEMBERS: usize = 100_000;
/// What tools leave in a folder of sources. It would differ between two checkouts.
const LEFT_OUT: [&str; 2] = [".git", "__pycache__"];

/// The manifest's `[files]`, by their paths in the guest. A folder comes before the files that replace some of its
/// own.
#[derive(Serialize)]
pub(crate) struct AddedFiles<'a>(BTreeMap<&'a GuestPath, Added<'a>>);

#[derive(Serialize)]
enum Added<'a> {
    File {
        executable: bool,
        sha256: Sha256Digest,
        #[serde(skip)]
        origin: Origin<'a>,
    },
    Link(PathBuf),
    /// Its members at any depth, by their paths in it.
    Folder(BTreeMap<PathBuf, Self>),
}

enum Origin<'a> {
    Text(&'a str),
    File(PathBuf),
}

impl<'a> AddedFiles<'a> {
    pub(crate) fn read(manifest: &'a Manifest, out: Option<&Output>) -> Result<Self, BuildError> {
        let read = |file: &'a manifest::File| match &file.content {
            Content::Text(text) => Ok(Added::File {
                executable: file.executable,
                sha256: Sha256Digest::of(text.as_bytes()),
                origin: Origin::Text(text),
            }),
            Content::Source(source) => match manifest.beside(source) {
                source if source.is_dir() => read_folder(&source, manifest, out),
                source => read_file(source, file.executable),
            },
        };
        let files = manifest.document.files.iter();
        files.map(|(path, file)| Ok((path, read(file)?))).collect::<Result<_, _>>().map(Self)
    }

    /// A file's SHA-256, or that of a folder's listing.
    pub(crate) fn digests(&self) -> BTreeMap<GuestPath, Sha256Digest> {
        let digest = |added: &Added<'_>| match added {
            Added::File { sha256, .. } => *sha256,
            // Every path in it was checked to be UTF-8, which is all that could fail.
            _ => Sha256Digest::of(&serde_json::to_vec(added).unwrap_or_default()),
        };
        self.0.iter().map(|(path, added)| ((*path).clone(), digest(added))).collect()
    }

    pub(crate) fn add_to(&self, tree: &Tree) -> Result<(), BuildError> {
        self.0.iter().try_for_each(|(path, added)| added.add_to(tree, Path::new(path.as_str())))
    }
}

impl Added<'_> {
    fn add_to(&self, tree: &Tree, path: &Path) -> Result<(), BuildError> {
        self.write(tree, path)
            .map_err(|cause| BuildError::AddFile { path: path.display().to_string(), cause })?;
        let Self::Folder(members) = self else { return Ok(()) };
        members.iter().try_for_each(|(name, member)| member.add_to(tree, &path.join(name)))
    }

    fn write(&self, tree: &Tree, path: &Path) -> io::Result<()> {
        let (folder, name) = tree::split(path)?;
        let path = tree.resolve(folder)?.join(name);
        // A link may lead to where the manifest's path could not.
        manifest::require_visible(&path).map_err(invalid)?;
        let (executable, sha256, origin) = match self {
            Self::Folder(_) => return tree.add_folder(path).map(drop),
            Self::Link(target) => return tree.add_link(path, target),
            Self::File { executable, sha256, origin } => (*executable, sha256, origin),
        };
        match origin {
            Origin::Text(text) => tree.add_file(&path, text.as_bytes(), executable)?,
            Origin::File(source) => {
                tree.add_file(&path, File::open(source)?.take(MAX_FILE_BYTES), executable)?;
            }
        }
        // Otherwise the cache would keep this root under the digest of other content.
        if Sha256Digest::of_reader(File::open(tree.locate(&path)?)?)? != *sha256 {
            return Err(invalid("its source changed during the build"));
        }
        debian::forget_bytecode(tree, &path)
    }
}

fn read_file(source: PathBuf, executable: bool) -> Result<Added<'static>, BuildError> {
    // Opening a pipe could wait for ever, and a device could have no end.
    let metadata = source.metadata().with_path(&source)?;
    if !metadata.is_file() {
        return Err(invalid("expected a regular file or a folder")).with_path(&source);
    }
    if metadata.len() > MAX_FILE_BYTES {
        return Err(FileError::new(&source, Cause::TooLarge(MAX_FILE_BYTES)).into());
    }
    let sha256 = File::open(&source).and_then(Sha256Digest::of_reader).with_path(&source)?;
    Ok(Added::File { executable, sha256, origin: Origin::File(source) })
}

/// Whether the manifest has `file` itself as a source.
fn is_named(manifest: &Manifest, file: &Path) -> bool {
    let real = file.canonicalize().ok();
    manifest.document.files.values().any(|it| {
        matches!(&it.content, Content::Source(source) if manifest.beside(source).canonicalize().ok() == real)
    })
}

/// Links stay links, so nothing outside the folder gets into the image.
///
/// What builds write is left out, or each would change the input of the next. That applies to every
/// image and not only to `out`, since `image lock` has no `out` and must find the same files.
fn read_folder(
    top: &Path,
    manifest: &Manifest,
    out: Option<&Output>,
) -> Result<Added<'static>, BuildError> {
    let real_top = top.canonicalize().with_path(top)?;
    let inside = |path: PathBuf| Some(path.strip_prefix(&real_top).ok()?.to_owned());
    let lock = inside(manifest.real_lock_path()?);
    let mut outputs = Vec::from_iter(out.and_then(Output::nearest_folder).and_then(inside));

    let utf8 = |path: PathBuf| match path.to_str() {
        Some(_) => Ok(path),
        None => Err(invalid("expected a name in UTF-8")),
    };
    let mut members = BTreeMap::new();
    let mut pending = vec![PathBuf::new()];
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(top.join(&folder)).with_path(&top.join(&folder))? {
            let entry = entry.with_path(top)?;
            let source = entry.path();
            let name = utf8(folder.join(entry.file_name())).with_path(&source)?;
            if LEFT_OUT.iter().any(|name| entry.file_name() == *name)
                || lock.as_ref() == Some(&name)
            {
                continue;
            }
            let metadata = entry.metadata().with_path(&source)?;
            if metadata.is_dir() && output::is_built(&source) {
                outputs.push(name);
                continue;
            }
            if members.len() == MAX_FOLDER_MEMBERS {
                return Err(invalid(format!("more than {MAX_FOLDER_MEMBERS} members")))
                    .with_path(top);
            }
            let member = if metadata.is_dir() {
                pending.push(name.clone());
                Added::Folder(BTreeMap::new())
            } else if metadata.is_symlink() {
                Added::Link(fs::read_link(&source).and_then(utf8).with_path(&source)?)
            } else {
                if metadata.is_file()
                    && let Some(kind) = secrets::kind_of(&source).with_path(&source)?
                    && !is_named(manifest, &source)
                {
                    let advice = "move it out and use `sealroom secret put`, or build it in on purpose with a [files] table of its own";
                    return Err(invalid(format!(
                        "this file looks like {kind}, and the host reads the image; {advice}"
                    )))
                    .with_path(&source);
                }
                read_file(source, metadata.permissions().mode() & 0o100 != 0)?
            };
            members.insert(name, member);
        }
    }
    drop_empty_folders(&mut members, &outputs);
    Ok(Added::Folder(members))
}

/// Drops the folders on the way to `outputs` that hold nothing else, as a build may have made them.
fn drop_empty_folders(members: &mut BTreeMap<PathBuf, Added<'_>>, outputs: &[PathBuf]) {
    let folders: BTreeSet<_> = outputs.iter().flat_map(|output| output.ancestors()).collect();
    for folder in folders.into_iter().rev() {
        // A folder's members sort right after it.
        let next = members.range(folder.to_owned()..).nth(1);
        if !next.is_some_and(|(path, _)| path.starts_with(folder)) {
            members.remove(folder);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use tempfile::TempDir;

    use super::*;

    fn project(files: &str) -> (TempDir, Manifest, Tree) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("image.toml");
        let default = include_str!("../../images/default.toml");
        fs::write(&path, format!("{default}\n[files]\n{files}")).unwrap();
        fs::write(folder.path().join("app"), "one").unwrap();
        let tree = Tree::create(folder.path().join("tree")).unwrap();
        (folder, Manifest::read(&path).unwrap(), tree)
    }

    #[test]
    fn a_source_is_found_beside_the_manifest_and_must_not_change() {
        let (folder, manifest, tree) = project("'/opt/app' = { source = 'app' }");
        let before = AddedFiles::read(&manifest, None).unwrap();
        before.add_to(&tree).unwrap();
        assert_eq!(fs::read(tree.locate("/opt/app").unwrap()).unwrap(), b"one");

        fs::write(folder.path().join("app"), "two").unwrap();
        assert!(before.add_to(&tree).unwrap_err().to_string().contains("changed"));
        assert_ne!(before.digests(), AddedFiles::read(&manifest, None).unwrap().digests());
    }

    #[test]
    fn a_secret_in_a_folder_is_refused_unless_it_is_named() {
        let label = ["-----BEGIN ", "PRIVATE KEY-----"].concat();
        let key = format!("{label}\r\n{}", "A".repeat(64));
        let in_json = serde_json::json!({ "key": key }).to_string();
        let code = format!("if '{label}' in text");
        for (name, content, is_secret) in [
            (".env", "A=b", true),
            (".env", "", false),
            (".ENV.production", "A=b", true),
            (".env-production", "A=b", true),
            ("example.env", "A=b", false),
            (".npmrc", "//a.test/:_authToken=abc", true),
            (".npmrc", "//a.test/:_authToken=${TOKEN}", false),
            ("key.asc", &key.replace("\r\n", "\nComment: a key\n\n"), true),
            ("key.js", &key.replace("\r\n", "\\n\" +\n  \""), true),
            ("config", &key.replace(&label, "client-key-data:"), true),
            ("deploy", &key, true),
            ("account.json", &in_json, true),
            (".env.example", "A=b", false),
            ("check.py", &code, false),
        ] {
            let named = format!("'/etc/it' = {{ source = './src/a/{name}' }}");
            for (more, is_refused) in [("", is_secret), (&named, false)] {
                let (folder, manifest, _) =
                    project(&format!("'/opt' = {{ source = 'src' }}\n{more}"));
                let inner = folder.path().join("src/a");
                fs::create_dir_all(&inner)
                    .and_then(|()| fs::write(inner.join(name), content))
                    .unwrap();
                let error = AddedFiles::read(&manifest, None).err().map(|error| error.to_string());
                assert_eq!(
                    error.is_some_and(|it| it.contains("the host reads the image")),
                    is_refused,
                    "{name}"
                );
            }
        }
    }

    #[test]
    fn a_folder_comes_with_its_links_and_without_its_litter() {
        let (folder, manifest, tree) = project("'/opt' = { source = 'src' }");
        let source = folder.path().join("src");
        fs::create_dir_all(source.join("a/empty")).unwrap();
        fs::write(source.join("a/b"), "one").unwrap();
        symlink("/etc/shadow", source.join("link")).unwrap();
        let digests = || AddedFiles::read(&manifest, None).unwrap().digests();
        let clean = digests();
        fs::create_dir(source.join("a/__pycache__")).unwrap();
        assert_eq!(digests(), clean);

        AddedFiles::read(&manifest, None).unwrap().add_to(&tree).unwrap();
        let listed: Vec<_> = tree.list("/opt").unwrap().into_iter().map(|it| it.0).collect();
        assert_eq!(listed, ["/opt/a", "/opt/a/b", "/opt/a/empty", "/opt/link"].map(Path::new));
        assert_eq!(tree.resolve("/opt/link").unwrap(), Path::new("/etc/shadow"));
        fs::write(source.join("a/b"), "two").unwrap();
        assert_ne!(digests(), clean);
    }

    #[test]
    fn what_builds_write_is_no_part_of_a_folder() {
        let (folder, manifest, _) = project("'/opt' = { source = '.' }");
        let digests = |out: &str| {
            let out = Output::check(&folder.path().join(out)).unwrap();
            AddedFiles::read(&manifest, Some(&out)).unwrap().digests()
        };
        let clean = digests("a/b/out");
        fs::write(manifest.lock_path(), "pins").unwrap();
        for made in ["a", "a/b/out", "a/b/.sealroom-build-killed/new"] {
            fs::create_dir_all(folder.path().join(made)).unwrap();
            assert_eq!(digests("a/b/out"), clean, "{made}");
        }
        fs::write(folder.path().join("a/image.lock"), "another's").unwrap();
        assert_ne!(digests("a/b/out"), clean);
    }

    #[test]
    fn a_source_must_be_a_regular_file_within_the_limit() {
        for (source, complaint) in
            [("absent", "No such file"), ("/dev/null", "regular file"), ("huge", "limit")]
        {
            let (folder, manifest, _) = project(&format!("'/a' = {{ source = '{source}' }}"));
            File::create(folder.path().join("huge")).unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();
            let error = AddedFiles::read(&manifest, None).err().unwrap().to_string();
            assert!(error.contains(source) && error.contains(complaint), "{error}");
        }
    }

    #[test]
    fn a_file_cannot_hide_under_a_mount_by_way_of_a_link() {
        let (_folder, manifest, tree) = project("'/var/tmp/a' = { text = '' }");
        tree.add_link("/var/tmp", "/tmp").unwrap();
        let error = AddedFiles::read(&manifest, None).unwrap().add_to(&tree).unwrap_err();
        assert!(error.to_string().contains("mounts over /tmp"));
    }

    #[test]
    fn a_replaced_python_module_loses_its_bytecode() {
        let (_folder, manifest, tree) = project("'/lib/os.py' = { text = '' }");
        for module in ["os", "ossl"] {
            tree.add_file(format!("/lib/__pycache__/{module}.cpython-311.pyc"), io::empty(), false)
                .unwrap();
        }
        AddedFiles::read(&manifest, None).unwrap().add_to(&tree).unwrap();
        let left: Vec<_> =
            tree.list("/lib/__pycache__").unwrap().into_iter().map(|it| it.0).collect();
        assert_eq!(left, [Path::new("/lib/__pycache__/ossl.cpython-311.pyc")]);
    }
}
