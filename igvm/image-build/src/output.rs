//! Moves a finished image into the output folder, without destroying any other file.

use std::fs::{self, File};
use std::io;
use std::path::{self, Path, PathBuf};

use sealroom_image::{INDEX_FILE, Image, REFERENCE_FILE};

use crate::error::{BuildError, WithPath};
use crate::scratch::{Scratch, is_scratch};
use crate::tree;

/// The output folder of a build.
pub(crate) struct Output(PathBuf);

impl Output {
    pub(crate) fn check(folder: &Path) -> Result<Self, BuildError> {
        let resolved = tree::unless_absent(folder.canonicalize()).with_path(folder)?;
        let output = Self(resolved.map_or_else(|| path::absolute(folder), Ok).with_path(folder)?);
        output.current_image()?;
        Ok(output)
    }

    /// The folder, or else the nearest one above it that exists, without links.
    pub(crate) fn nearest_folder(&self) -> Option<PathBuf> {
        self.0.ancestors().find_map(|folder| folder.canonicalize().ok())
    }

    /// Calls `assemble` with a scratch folder and the folder to write an image into, and
    /// moves that image into place.
    pub(crate) fn publish(
        self,
        assemble: impl FnOnce(&Path, &Path) -> Result<Image, BuildError>,
    ) -> Result<Image, BuildError> {
        let (parent, _) = tree::split(&self.0).with_path(&self.0)?;
        fs::create_dir_all(parent).with_path(parent)?;
        let scratch = Scratch::inside(parent)?;
        let new = assemble(scratch.path(), &scratch.path().join("new"))?;

        // From here on, builds into the same folder run one at a time.
        let _lock = lock_folder(parent).with_path(parent)?;
        match self.current_image()? {
            // Running VMs may be reading it.
            Some(old) if old.id() == new.id() && old.verify_files().is_ok() => return Ok(old),
            Some(_) => fs::rename(&self.0, scratch.path().join("old")).with_path(&self.0)?,
            None => {}
        }
        fs::rename(new.folder(), &self.0).with_path(&self.0)?;
        Ok(Image::open(&self.0)?)
    }

    /// The image that is there now. Anything that is not part of one is refused.
    fn current_image(&self) -> Result<Option<Image>, BuildError> {
        let entries = tree::unless_absent(fs::read_dir(&self.0)).with_path(&self.0)?;
        let entries =
            entries.into_iter().flatten().collect::<io::Result<Vec<_>>>().with_path(&self.0)?;
        if entries.is_empty() {
            return Ok(None);
        }
        let owns = |image: &Image, entry: &fs::DirEntry| {
            let name = entry.file_name();
            entry.file_type().is_ok_and(|kind| !kind.is_dir())
                && (name == INDEX_FILE
                    || name == REFERENCE_FILE
                    || image.files().any(|(own, ..)| name == own))
        };
        match Image::open(&self.0) {
            Ok(image) if entries.iter().all(|entry| owns(&image, entry)) => Ok(Some(image)),
            _ => Err(BuildError::Occupied(self.0.clone())),
        }
    }
}

/// Whether `folder` is a build's work: an image, or the scratch that one is made in.
pub(crate) fn is_built(folder: &Path) -> bool {
    is_scratch(folder) || Image::open(folder).is_ok()
}

fn lock_folder(parent: &Path) -> io::Result<File> {
    let folder = File::open(parent)?;
    folder.lock().map(|()| folder)
}

#[cfg(test)]
mod tests {
    use sealroom_image::{FIXED_FILES, Platform, ROOT_FILE};
    use serde_json::json;

    use super::*;

    /// An index that opens, and a root that holds `text`.
    fn write_image(folder: &Path, text: &str) -> Result<Image, BuildError> {
        let names = FIXED_FILES.map(str::to_owned).into_iter();
        let files: Vec<_> = names
            .chain(Platform::ALL.map(|platform| platform.igvm_file(1)))
            .map(|name| json!({ "name": name, "size": 0, "sha256": "0".repeat(64) }))
            .collect();
        let variants = Platform::ALL.map(
            |platform| json!({ "platform": platform, "vcpus": 1, "measurement": "0".repeat(96) }),
        );
        let index = json!({ "version": 1, "files": files, "variants": variants });
        fs::create_dir_all(folder).unwrap();
        fs::write(folder.join(INDEX_FILE), index.to_string()).unwrap();
        fs::write(folder.join(ROOT_FILE), text).unwrap();
        Ok(Image::open(folder)?)
    }

    fn publish(out: &Path, text: &str) -> Result<Image, BuildError> {
        Output::check(out)?.publish(|_, folder| write_image(folder, text))
    }

    fn root(out: &Path) -> String {
        fs::read_to_string(out.join(ROOT_FILE)).unwrap()
    }

    #[test]
    fn an_image_takes_the_place_of_nothing_an_empty_folder_or_a_damaged_image() {
        let parent = tempfile::tempdir().unwrap();
        fs::create_dir(parent.path().join("empty")).unwrap();
        for name in ["absent/too", "empty"] {
            let out = parent.path().join(name);
            for text in ["first", "second"] {
                publish(&out, text).unwrap();
                assert_eq!(root(&out), text);
            }
        }
        assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 2);
    }

    #[test]
    fn other_files_are_never_destroyed() {
        for (beside_an_image, name) in
            [(false, "notes"), (false, INDEX_FILE), (true, "notes"), (true, "kernel/notes")]
        {
            let parent = tempfile::tempdir().unwrap();
            let out = parent.path().join("out");
            let early = Output::check(&out).unwrap();
            if beside_an_image {
                write_image(&out, "old").unwrap();
            }
            let own = out.join(name);
            fs::create_dir_all(own.parent().unwrap()).unwrap();
            fs::write(&own, "mine").unwrap();

            assert!(matches!(Output::check(&out), Err(BuildError::Occupied(_))));
            assert!(Output::check(&own).is_err());
            let late = early.publish(|_, folder| write_image(folder, "new"));
            assert!(matches!(late, Err(BuildError::Occupied(_))));
            assert_eq!(fs::read(own).unwrap(), b"mine");
        }
    }

    #[test]
    fn an_image_and_a_scratch_are_told_from_other_folders() {
        let parent = tempfile::tempdir().unwrap();
        let image = publish(&parent.path().join("out"), "").unwrap();
        let scratch = Scratch::inside(parent.path()).unwrap();
        fs::write(parent.path().join(INDEX_FILE), "{}").unwrap();
        assert_eq!(
            [image.folder(), scratch.path(), parent.path()].map(is_built),
            [true, true, false]
        );
    }

    #[test]
    fn a_failed_build_leaves_the_old_image() {
        let parent = tempfile::tempdir().unwrap();
        let out = parent.path().join("out");
        publish(&out, "old").unwrap();
        let fail =
            |_: &Path, folder: &Path| write_image(folder, "new").and(Err(BuildError::NoCache));
        assert!(Output::check(&out).unwrap().publish(fail).is_err());
        assert_eq!(root(&out), "old");
        assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 1);
    }
}
