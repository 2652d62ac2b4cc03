//! Copying between this machine's files and a sandbox's, as `cp -a` does.

use std::path::{Path, PathBuf};

use sealroom_util::file::Staged;
use tokio::fs::File;
use tokio_util::io::{InspectReader, InspectWriter};

use crate::{Error, FileInfo, Sandbox};

pub(crate) fn with_path(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| Error::input(format!("{}: {error}", path.display()))
}

/// As for `cp`, a final `/.` names a folder's contents instead of the folder itself.
pub(crate) fn names_contents(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(b"/.")
}

impl Sandbox {
    /// Copies a file or a folder in. A `path` that is a folder is copied into. `progress` gets the
    /// size of each piece.
    pub async fn copy_in(
        &self,
        local: &Path,
        path: &str,
        mut progress: impl FnMut(usize),
    ) -> Result<(), Error> {
        let file = File::open(local).await.map_err(with_path(local))?;
        let metadata = file.metadata().await.map_err(with_path(local))?;
        let name = local.file_name().unwrap_or_default().to_string_lossy().into_owned();
        #[cfg(target_os = "linux")]
        if metadata.is_dir() {
            let is_named = !name.is_empty() && !names_contents(local);
            let is_inside = is_named && (path.ends_with('/') || self.is_folder(path).await);
            let top = if is_inside { Path::new(path).join(name) } else { path.into() };
            return self.write_folder(local, &top.to_string_lossy(), progress).await;
        }
        #[cfg(unix)]
        let executable = std::os::unix::fs::MetadataExt::mode(&metadata) & 0o100 != 0;
        #[cfg(not(unix))]
        let executable = false;
        let content = InspectReader::new(file, |piece| progress(piece.len()));
        self.write_file(path, FileInfo { name, executable }, content).await
    }

    /// Copies a file or a folder out, whole or not at all. A `local` that is a folder is copied
    /// into. If `path` ends in `/.`, its contents become `local`, which must be new or empty. The
    /// copy is private data, so only its owner may read it.
    pub async fn copy_out(
        &self,
        path: &str,
        local: &Path,
        mut progress: impl FnMut(usize),
    ) -> Result<(), Error> {
        let mut local = PathBuf::from(local);
        if local.is_dir() && !names_contents(path.as_ref()) {
            let name = Path::new(path).file_name().filter(|_| Path::new(path) != Path::new("~"));
            local.push(name.unwrap_or("workspace".as_ref()));
            // An earlier copy of a folder may have created this link, and then the workload chose
            // its target.
            if local.symlink_metadata().is_ok_and(|it| !it.is_file() && !it.is_dir()) {
                return Err(Error::input(format!(
                    "{} is a link or a special file; to write through it, give that path itself",
                    local.display()
                )));
            }
        }
        #[cfg(target_os = "linux")]
        if self.is_folder(path).await {
            return self.read_folder(path, &local, progress).await;
        }
        if Staged::is_stream(&local) {
            let stream =
                File::options().append(true).open(&local).await.map_err(with_path(&local))?;
            return self.read_file(path, stream).await.map(drop);
        }
        let staged = Staged::private(&local).map_err(Error::input)?;
        let file = File::from_std(staged.file().try_clone().map_err(with_path(&local))?);
        let info =
            self.read_file(path, InspectWriter::new(file, |piece| progress(piece.len()))).await?;
        tokio::task::spawn_blocking(move || staged.save(info.executable))
            .await
            .map_err(Error::input)?
            .map_err(with_path(&local))
    }

    /// False on an error, which the copy itself then reports. A link to a folder counts as a
    /// folder.
    #[cfg(target_os = "linux")]
    async fn is_folder(&self, path: &str) -> bool {
        let request = sealroom_proto::v1::StatFileRequest { path: path.to_owned() };
        let answer = crate::streams::queued(self.guest().is_folder(request)).await;
        answer.is_ok_and(|it| it.is_folder)
    }
}
