//! Has buildah, Podman or Docker build a Dockerfile.

use std::collections::BTreeSet;
use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{BuildOptions, Context, Dockerfile, Reference};
use crate::cache::Store;
use crate::error::{BuildError, WithPath};
use crate::scratch::Scratch;
use crate::{Progress, oci, root, tool};

const TASK: &str = "build the Dockerfile";
const CHOICE: &str = "SEALROOM_BUILDER";
const ARCHIVE: &str = "image.tar";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Builder {
    Buildah,
    Podman,
    Docker,
}

pub(super) struct Build<'a> {
    pub(super) dockerfile: &'a Dockerfile,
    pub(super) context: &'a Context,
    pub(super) options: &'a BuildOptions,
}

impl Builder {
    const ALL: [Self; 3] = [Self::Buildah, Self::Podman, Self::Docker];

    fn program(self) -> &'static str {
        match self {
            Self::Buildah => "buildah",
            Self::Podman => "podman",
            Self::Docker => "docker",
        }
    }

    fn choose() -> Result<Self, BuildError> {
        let mut all = Self::ALL.into_iter();
        match env::var_os(CHOICE).filter(|name| !name.is_empty()) {
            Some(name) => all.find(|it| name.eq_ignore_ascii_case(it.program())).ok_or_else(|| {
                let complaint =
                    format!("{CHOICE}: expected buildah, podman or docker, found {name:?}");
                tool::failure(TASK, complaint)
            }),
            None => all.find(|it| tool::is_installed(it.program())).ok_or_else(|| {
                tool::failure(
                    TASK,
                    "it needs buildah, podman or docker; install buildah and runc with apt-get",
                )
            }),
        }
    }

    /// Writes the image as `docker save` does, which keeps its ID.
    fn save(self, id: &str, folder: &Path) -> Result<(), BuildError> {
        let mut command = Command::new(self.program());
        match self {
            Self::Buildah => command.args(["push", id, &format!("docker-archive:{ARCHIVE}")]),
            Self::Podman | Self::Docker => command.args(["save", "--output", ARCHIVE, id]),
        };
        tool::run(command.current_dir(folder), "save the built image").map(drop)
    }
}

/// A `registries.conf` that asks no TLS of the registries of `images`, if all are on loopback. `--tls-verify=false`
/// would also cover what `ADD` and `ONBUILD` fetch.
fn loopback_registries(images: &[Reference]) -> Option<String> {
    let entry = |name| format!("[[registry]]\nlocation = \"{name}\"\ninsecure = true\n");
    let names = BTreeSet::from_iter(images.iter().map(Reference::registry));
    (!images.is_empty() && images.iter().all(Reference::is_on_loopback))
        .then(|| names.into_iter().map(entry).collect())
}

impl Build<'_> {
    /// Returns an archive of the image. The builder runs every time, since only it knows what has changed.
    pub(super) fn run(&self, store: &Store<'_>) -> Result<PathBuf, BuildError> {
        let builder = Builder::choose()?;
        store.report(Progress::BuildingDockerfile(builder.program()));
        let scratch = Scratch::temporary()?;
        // Docker finds the ignore file by its name.
        let [dockerfile, ignore_file, id_file] =
            ["Dockerfile", "Dockerfile.dockerignore", "id"].map(|name| scratch.path().join(name));
        fs::write(&dockerfile, &self.dockerfile.text).with_path(&dockerfile)?;
        fs::write(&ignore_file, &self.context.ignored).with_path(&ignore_file)?;

        let mut command = Command::new(builder.program());
        command.args(["build", "--platform=linux/amd64", "--file"]).arg(dockerfile);
        command.arg("--iidfile").arg(&id_file);
        if builder != Builder::Docker {
            // The OCI format would drop `SHELL`.
            command.args(["--layers", "--format=docker", "--ignorefile"]).arg(ignore_file);
            command.arg(format!("--timestamp={}", root::FILE_TIME));
            if let Some(text) = loopback_registries(&self.dockerfile.images) {
                let registries = scratch.path().join("registries.conf");
                fs::write(&registries, text).with_path(&registries)?;
                command.env("CONTAINERS_REGISTRIES_CONF", registries);
            }
        }
        let BuildOptions { target, build_args, .. } = self.options;
        command.args(target.iter().map(|stage| format!("--target={stage}")));
        command.args(build_args.iter().map(|(name, value)| format!("--build-arg={name}={value}")));
        command.arg(&self.context.folder);
        tool::relay(&mut command, TASK, |line| store.report(Progress::BuilderSaid(line)))?;

        let id = fs::read_to_string(&id_file).and_then(|id| oci::parse_digest(id.trim()));
        let id = id.with_path(&id_file)?.to_string();
        Ok(store.entry("builds", &id, |entry| builder.save(&id, entry))?.join(ARCHIVE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_registry_on_loopback_goes_without_tls() {
        let images = ["127.0.0.1:5000/a", "127.0.0.1:5000/b", "node"].map(|it| it.parse().unwrap());
        let expected = "[[registry]]\nlocation = \"127.0.0.1:5000\"\ninsecure = true\n";
        assert_eq!(loopback_registries(&images[..2]).unwrap(), expected);
        assert_eq!(loopback_registries(&images), None);
    }
}
