//! The folder that a Dockerfile copies from.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use sealroom_util::file::{self, FileError};
use sealroom_util::{Sha256Digest, text};

use crate::error::{BuildError, WithPath, invalid};
use crate::tree::Tree;
use crate::{output, secrets};

const MAX_IGNORE_FILE_BYTES: u64 = 1 << 20;

pub(super) struct Context {
    /// Without links.
    pub(super) folder: PathBuf,
    /// The user's ignore file, and then what builds write, or each would change the input of the next.
    pub(super) ignored: String,
    /// Each regular file, with its size.
    files: Vec<(PathBuf, u64)>,
}

impl Context {
    pub(super) fn read(folder: &Path, dockerfile: &Path, lock: &Path) -> Result<Self, BuildError> {
        let folder = folder.join(".").canonicalize().with_path(folder)?;
        let mut context =
            Self { ignored: ignore_file(&folder, dockerfile)?, folder, files: Vec::new() };
        context.ignore(lock);
        let mut pending = vec![context.folder.clone()];
        while let Some(folder) = pending.pop() {
            match context.list(&folder) {
                Ok(folders) => pending.extend(folders),
                // The builder cannot copy from there either.
                Err(error) if is_out_of_reach(&error) => {}
                Err(error) => return Err(error).with_path(&folder),
            }
        }
        Ok(context)
    }

    /// Fails if `tree` has a copy of a file that looks like a secret, unless that is among the `public` ones.
    pub(super) fn refuse_secrets_in(
        &self,
        tree: &Tree,
        public: &BTreeSet<PathBuf>,
    ) -> Result<(), BuildError> {
        let by_size = files_by_size(tree).with_path(tree.folder())?;
        for (path, bytes) in &self.files {
            let Some(candidates) = by_size.get(bytes) else { continue };
            if public.iter().any(|it| path.starts_with(self.folder.join(it))) {
                continue;
            }
            let kind = match secrets::kind_of(path) {
                Err(error) if is_out_of_reach(&error) => None,
                kind => kind.with_path(path)?,
            };
            let Some(kind) = kind else { continue };
            let digest =
                |path: &Path| File::open(path).and_then(Sha256Digest::of_reader).with_path(path);
            let secret = digest(path)?;
            for copy in candidates {
                if digest(&tree.locate(copy).with_path(copy)?)? == secret {
                    return Err(invalid(format!(
                        "this file looks like {kind}, the Dockerfile copies it to {copy:?}, and the host \
                         reads the image; list it in .dockerignore and use `sealroom secret put`, or build \
                         it in on purpose with a manifest's `public_files`"
                    )))
                    .with_path(path);
                }
            }
        }
        Ok(())
    }

    /// Notes the files of `folder`, and returns its folders.
    fn list(&mut self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let mut folders = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (path, kind) = (entry.path(), entry.file_type()?);
            if kind.is_dir() && output::is_built(&path) {
                self.ignore(&path);
            } else if kind.is_dir() {
                folders.push(path);
            } else if kind.is_file() {
                match entry.metadata() {
                    Err(error) if is_out_of_reach(&error) => {}
                    metadata => self.files.push((path, metadata?.len())),
                }
            }
        }
        Ok(folders)
    }

    fn ignore(&mut self, path: &Path) {
        let Ok(inner) = path.strip_prefix(&self.folder) else { return };
        self.ignored.push_str("\n/");
        for c in inner.to_string_lossy().chars() {
            self.ignored.extend(r"*?[]\".contains(c).then_some('\\').into_iter().chain([c]));
        }
    }
}

fn is_out_of_reach(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::NotFound)
}

/// The text of the first that there is. The Dockerfile's own come before the folder's.
fn ignore_file(folder: &Path, dockerfile: &Path) -> Result<String, BuildError> {
    let names = ["containerignore", "dockerignore"];
    let own = names.map(|name| dockerfile.with_added_extension(name));
    for path in own.into_iter().chain(names.map(|name| folder.join(format!(".{name}")))) {
        if path.try_exists().with_path(&path)? {
            let bytes = file::read(&path, MAX_IGNORE_FILE_BYTES)?;
            return Ok(text::decode(&bytes).map_err(|cause| FileError::new(&path, cause))?);
        }
    }
    Ok(String::new())
}

fn files_by_size(tree: &Tree) -> io::Result<BTreeMap<u64, Vec<PathBuf>>> {
    let mut by_size = BTreeMap::<_, Vec<_>>::new();
    for (path, _) in tree.list("/")?.into_iter().filter(|(_, kind)| kind.is_file()) {
        by_size.entry(tree.locate(&path)?.metadata()?.len()).or_default().push(path);
    }
    Ok(by_size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_refused_only_if_the_image_has_it_and_it_is_not_public() {
        let [folder, outer] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let at = |name| folder.path().canonicalize().unwrap().join(name);
        fs::write(at(".env"), "KEY=real").unwrap();
        fs::write(at(".dockerignore"), "\u{feff}*.log\r\n").unwrap();
        fs::create_dir(at(".sealroom-build-[1]")).unwrap();
        let context =
            Context::read(folder.path(), &at("Dockerfile"), &at("Dockerfile.lock")).unwrap();
        assert_eq!(context.ignored, "*.log\n\n/Dockerfile.lock\n/.sealroom-build-\\[1\\]");

        let tree = Tree::create(outer.path().join("tree")).unwrap();
        tree.add_file("/app/.env", &b"KEY=fake"[..], false).unwrap();
        context.refuse_secrets_in(&tree, &BTreeSet::new()).unwrap();
        tree.add_file("/app/renamed", &b"KEY=real"[..], false).unwrap();
        let error = context.refuse_secrets_in(&tree, &BTreeSet::new()).unwrap_err().to_string();
        assert!(error.contains(".env: this file looks like") && error.contains("/app/renamed"));
        context.refuse_secrets_in(&tree, &["./.env".into()].into()).unwrap();
    }
}
