//! Putting a finished image in its place, and nothing else out of it.

use std::fs::{self, File};
use std::io;
use std::path::{self, Path, PathBuf};

use sealroom_image::{INDEX_FILE, Image};

use crate::error::{AtPath, BuildError};
use crate::tree;

/// The folder that an image is to take.
pub(crate) struct Output(PathBuf);

impl Output {
    pub(crate) fn check(folder: &Path) -> Result<Self, BuildError> {
        let resolved = tree::unless_absent(folder.canonicalize()).at(folder)?;
        let output = Self(
            resolved
                .map_or_else(|| path::absolute(folder), Ok)
                .at(folder)?,
        );
        output.current_image()?;
        Ok(output)
    }

    /// Has `assemble` write an image into its second folder, with the first for its own use, and
    /// moves that image into place.
    pub(crate) fn publish(
        self,
        assemble: impl FnOnce(&Path, &Path) -> Result<Image, BuildError>,
    ) -> Result<Image, BuildError> {
        let (parent, _) = tree::split(&self.0).at(&self.0)?;
        fs::create_dir_all(parent).at(parent)?;
        let scratch = tempfile::tempdir_in(parent).at(parent)?;
        let new = assemble(scratch.path(), &scratch.path().join("new"))?;

        // Builds for the same place take turns from here on.
        let turn = File::open(parent).at(parent)?;
        turn.lock().at(parent)?;
        match self.current_image()? {
            // Running VMs may be reading it.
            Some(old) if old.id() == new.id() && old.verify_files().is_ok() => return Ok(old),
            Some(_) => fs::rename(&self.0, scratch.path().join("old")).at(&self.0)?,
            None => {}
        }
        fs::rename(new.folder(), &self.0).at(&self.0)?;
        Ok(Image::open(&self.0)?)
    }

    /// The image that is there now. Anything that is not part of one is refused.
    fn current_image(&self) -> Result<Option<Image>, BuildError> {
        let entries = tree::unless_absent(fs::read_dir(&self.0)).at(&self.0)?;
        let entries = entries
            .into_iter()
            .flatten()
            .collect::<io::Result<Vec<_>>>()
            .at(&self.0)?;
        if entries.is_empty() {
            return Ok(None);
        }
        let owns = |image: &Image, entry: &fs::DirEntry| {
            let name = entry.file_name();
            entry.file_type().is_ok_and(|kind| !kind.is_dir())
                && (name == INDEX_FILE || image.files().any(|(own, ..)| name == own))
        };
        match Image::open(&self.0) {
            Ok(image) if entries.iter().all(|entry| owns(&image, entry)) => Ok(Some(image)),
            _ => Err(BuildError::Occupied(self.0.clone())),
        }
    }
}
