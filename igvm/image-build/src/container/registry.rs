//! Images from a registry, by way of skopeo, which has the user's logins, mirrors and signature policy.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use sealroom_util::Sha256Digest;
use serde_json::json;

use super::Reference;
use crate::cache::Store;
use crate::error::{BuildError, WithPath};
use crate::{Progress, tool};

const SKOPEO: &str = "skopeo";
const BLOBS: &str = "blobs/sha256";

/// The digest of the manifest, or list of manifests, that `reference` names now.
pub(super) fn digest(store: &Store<'_>, reference: &Reference) -> Result<Sha256Digest, BuildError> {
    store.report(Progress::PinningImage(&reference.to_string()));
    let task = format!("look up {reference}");
    let mut command = skopeo(&task)?;
    command.args(["inspect", "--raw"]);
    command.args(reference.is_on_loopback().then_some("--tls-verify=false"));
    Ok(Sha256Digest::of(&tool::run(command.arg(format!("docker://{reference}")), task)?))
}

/// An OCI layout with the image that `pinned` names by its digest, which skopeo checks.
pub(super) fn pull(store: &Store<'_>, pinned: &Reference) -> Result<PathBuf, BuildError> {
    store.entry("pulls", &pinned.digest(), |entry| {
        store.report(Progress::Pulling(&pinned.to_string()));
        let task = format!("pull {pinned}");
        let blobs = entry.join(BLOBS);
        fs::create_dir_all(&blobs).with_path(&blobs)?;
        let mut command = skopeo(&task)?;
        command.args(["--override-os=linux", "--override-arch=amd64", "copy", "--retry-times=3"]);
        command.args(pinned.is_on_loopback().then_some("--src-tls-verify=false"));
        // Any other destination may convert the image, and so change its ID with skopeo's version.
        let mut destination = std::ffi::OsString::from("dir:");
        destination.push(&blobs);
        tool::run(command.arg(format!("docker://{pinned}")).arg(destination), task)?;
        add_index(entry).with_path(entry)
    })
}

/// Makes a layout of skopeo's folder, where all but the manifest is already named by its digest.
fn add_index(layout: &Path) -> io::Result<()> {
    let blobs = layout.join(BLOBS);
    let manifest = fs::read(blobs.join("manifest.json"))?;
    let digest = Sha256Digest::of(&manifest);
    fs::write(blobs.join(digest.to_string()), &manifest)?;
    let index = json!({ "manifests": [{
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "digest": format!("sha256:{digest}"),
        "size": manifest.len(),
    }] });
    fs::write(layout.join("index.json"), index.to_string())?;
    fs::write(layout.join("oci-layout"), json!({ "imageLayoutVersion": "1.0.0" }).to_string())
}

fn skopeo(task: &str) -> Result<Command, BuildError> {
    if !tool::is_installed(SKOPEO) {
        return Err(tool::failure(task, "a registry needs skopeo; install it with apt-get"));
    }
    Ok(Command::new(SKOPEO))
}
