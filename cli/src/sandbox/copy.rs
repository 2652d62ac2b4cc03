//! `sealroom sandbox cp`.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::Args;
use sealroom_sdk::{Client, FileInfo, Sandbox, SandboxId};
use tokio::fs::File;

use crate::output::Output;

#[derive(Args)]
pub(crate) struct CopyArgs {
    /// FILE, or ID:PATH
    from: PathBuf,
    /// ID:PATH, or FILE. Either may be a folder, and a relative PATH starts at /workspace
    to: PathBuf,
}

pub(super) async fn copy(
    CopyArgs { from, to }: CopyArgs,
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    match (remote(&from), remote(&to)) {
        (None, Some((id, path))) => {
            let (info, file) = open(&from).await.with_context(|| from.display().to_string())?;
            client.connect(id).await?.write_file(path, info, file).await?;
        }
        (Some((id, path)), None) => download(&client.connect(id).await?, path, to.clone()).await?,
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

async fn open(path: &Path) -> anyhow::Result<(FileInfo, File)> {
    let file = File::open(path).await?;
    let metadata = file.metadata().await?;
    ensure!(!metadata.is_dir(), "is a folder; copy one file, or pipe tar into `sandbox exec`");
    let mut info = FileInfo::default();
    info.name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    info.executable = metadata.permissions().mode() & 0o100 != 0;
    Ok((info, file))
}

/// A file that exists is replaced only by a whole copy. What comes out of a sandbox is private
/// data, so only its owner may read it.
async fn download(sandbox: &Sandbox, path: &str, mut to: PathBuf) -> anyhow::Result<()> {
    if to.is_dir() {
        to.push(Path::new(path).file_name().with_context(|| format!("{path:?} names no file"))?);
    }
    let named = || to.display().to_string();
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
    let info = sandbox.read_file(path, File::from_std(staged.reopen()?)).await?;
    staged.as_file().set_permissions(Permissions::from_mode(if info.executable {
        0o700
    } else {
        0o600
    }))?;
    staged.persist(&target).map(drop).with_context(named)
}
