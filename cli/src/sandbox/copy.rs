//! `sealroom sandbox cp`.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::Args;
use sealroom_sdk::{Client, EntryKind, FileInfo, Sandbox, SandboxId};
use tokio::fs::File;
use tokio::io::AsyncRead;
use tokio_util::io::{InspectReader, InspectWriter};

use crate::input;
use crate::output::{Output, warn};
use crate::transfer::counter;

#[derive(Args)]
pub(crate) struct CopyArgs {
    /// A file or a folder here, or ID:PATH
    from: PathBuf,
    /// ID:PATH, or a path here. What exists as a folder is copied into. A relative PATH starts at /workspace
    to: PathBuf,
    /// What goes in has this label, so the sandbox then reaches only what is cleared for it
    #[arg(long, value_name = "LABEL")]
    data_label: Vec<sealroom_sdk::rules::Label>,
}

pub(super) async fn copy(
    CopyArgs { from, to, data_label }: CopyArgs,
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    let labelled = async |id| {
        let sandbox = client.connect(id).await?;
        sandbox.add_data_labels(&data_label).await.map(|()| sandbox)
    };
    ensure!(
        data_label.is_empty() || remote(&from).is_none(),
        "--data-label is for what goes into a sandbox"
    );
    match (remote(&from), remote(&to)) {
        (None, Some((id, path))) if from.is_dir() => {
            upload_folder(&labelled(id).await?, &from, path).await?
        }
        (None, Some((id, path))) => {
            let (info, file) = open(&from).await?;
            labelled(id).await?.write_file(path, info, file).await?;
        }
        (Some((id, path)), None) => {
            let sandbox = client.connect(id).await?;
            if is_folder(&sandbox, path).await {
                download_folder(&sandbox, path, to.clone()).await?
            } else {
                download(&sandbox, path, to.clone()).await?
            }
        }
        _ => bail!("expected FILE ID:PATH or ID:PATH FILE, where ID is a sandbox's 32 hex digits"),
    }
    if output.json {
        let (from, to) = (from.to_string_lossy(), to.to_string_lossy());
        output.report(
            &serde_json::json!({ "from": from, "to": to, "simulated": client.is_simulated() }),
            "",
        )?;
    }
    Ok(())
}

fn remote(argument: &Path) -> Option<(SandboxId, &str)> {
    let (id, path) = argument.to_str()?.split_once(':')?;
    Some((id.parse().ok()?, path))
}

async fn open(path: &Path) -> anyhow::Result<(FileInfo, impl AsyncRead + Unpin + use<>)> {
    let file = File::open(path).await.with_context(|| input::name(path))?;
    let metadata = file.metadata().await?;
    let mut info = FileInfo::default();
    info.name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    info.executable = metadata.permissions().mode() & 0o100 != 0;
    Ok((info, InspectReader::new(file, counter(input::name(path)))))
}

/// A file that exists is replaced only by a whole copy. What comes out of a sandbox is private
/// data, so only its owner may read it.
async fn download(sandbox: &Sandbox, path: &str, mut to: PathBuf) -> anyhow::Result<()> {
    if to.is_dir() {
        to.push(Path::new(path).file_name().with_context(|| format!("{path:?} names no file"))?);
    }
    let named = || input::name(&to);
    // A device, a pipe or a link such as /dev/stdout must be written to, not replaced.
    if to.metadata().is_ok_and(|existing| !existing.is_file())
        || to.starts_with("/dev") && to.is_symlink()
    {
        return Ok(sandbox
            .read_file(path, File::create(&to).await.with_context(named)?)
            .await
            .map(drop)?);
    }
    let target = to.canonicalize().or_else(|_| std::path::absolute(&to))?;
    let staged = tempfile::NamedTempFile::new_in(target.parent().unwrap_or(&target));
    let staged = staged.map_err(|error| std::io::Error::from(error.kind())).with_context(named)?;
    let file = InspectWriter::new(File::from_std(staged.reopen()?), counter(input::name(&to)));
    let info = sandbox.read_file(path, file).await?;
    staged.as_file().set_permissions(Permissions::from_mode(if info.executable {
        0o700
    } else {
        0o600
    }))?;
    staged.persist(&target).map(drop).with_context(named)
}

/// If this cannot be told, the copy itself says why.
async fn is_folder(sandbox: &Sandbox, path: &str) -> bool {
    sandbox.stat(path).await.is_ok_and(|entry| entry.kind == EntryKind::Folder)
}

fn skip(path: &Path) {
    warn(format_args!("{} is left out: it is neither a file nor a folder", input::name(path)));
}

async fn upload_folder(sandbox: &Sandbox, from: &Path, to: &str) -> anyhow::Result<()> {
    let inside = |folder: &str, name: &std::ffi::OsStr| {
        let name = name.to_str().with_context(|| format!("{name:?} is not UTF-8"))?;
        anyhow::Ok(Path::new(folder).join(name).to_string_lossy().into_owned())
    };
    let top = match from.file_name() {
        Some(name) if to.ends_with('/') || is_folder(sandbox, to).await => inside(to, name)?,
        _ => to.to_owned(),
    };
    let mut pending = vec![(from.to_owned(), top)];
    while let Some((local, remote)) = pending.pop() {
        sandbox.make_folder(&remote).await?;
        for entry in local.read_dir().with_context(|| input::name(&local))? {
            let entry = entry?;
            let (kind, target) = (entry.file_type()?, inside(&remote, &entry.file_name())?);
            if kind.is_dir() {
                pending.push((entry.path(), target));
            } else if kind.is_file() {
                let (info, file) = open(&entry.path()).await?;
                sandbox.write_file(&target, info, file).await?;
            } else {
                skip(&entry.path());
            }
        }
    }
    Ok(())
}

/// The folder appears whole or not at all. It is new and gets no link, so nothing lands outside it.
async fn download_folder(sandbox: &Sandbox, from: &str, mut to: PathBuf) -> anyhow::Result<()> {
    if to.is_dir() {
        to.push(Path::new(from).file_name().unwrap_or("workspace".as_ref()));
    }
    ensure!(
        to.symlink_metadata().is_err(),
        "{} exists; remove it, or name a new folder",
        input::name(&to)
    );
    let parent = std::path::absolute(&to)?.parent().context("it has no parent")?.to_owned();
    let staged = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(parent)
        .with_context(|| input::name(&to))?;
    let mut pending = vec![(PathBuf::from(from), staged.path().to_owned())];
    while let Some((remote, local)) = pending.pop() {
        for entry in sandbox.list_folder(&remote.to_string_lossy()).await? {
            let (remote, local) = (remote.join(&entry.name), local.join(&entry.name));
            match entry.kind {
                EntryKind::Folder => {
                    std::fs::create_dir(&local).with_context(|| input::name(&remote))?;
                    pending.push((remote, local));
                }
                EntryKind::File => download(sandbox, &remote.to_string_lossy(), local).await?,
                _ => skip(&remote),
            }
        }
    }
    std::fs::rename(staged.path(), &to).with_context(|| input::name(&to))
}
