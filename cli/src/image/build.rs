//! `sealroom image build`, `lock` and `kernel`.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use sealroom_image::{Image, Platform};
use sealroom_image_build::{BuildError, Builder, GuestPrograms, Manifest, Pinning, ServerUrl};
use sealroom_util::Printable;
use serde_json::json;

use super::measure::Variant;
use super::source;
use crate::output::Output;

#[derive(Debug, clap::Args)]
struct Sources {
    /// An image manifest, a Dockerfile or its folder, a container archive, a registry reference like
    /// node:22-slim, or the name of a shipped image
    source: PathBuf,
    /// The file of pinned inputs [default: NAME.lock beside the source, or here for a reference]
    #[arg(long, value_name = "FILE")]
    lock_file: Option<PathBuf>,
    #[command(flatten)]
    servers: Servers,
}

#[derive(Debug, clap::Args)]
struct Servers {
    /// A server with debian/ and debian-security/, in place of deb.debian.org
    #[arg(long, value_name = "URL", env = source::MIRROR)]
    mirror: Option<ServerUrl>,
    /// A server like https://snapshot.debian.org, for packages that the mirror has dropped
    #[arg(long, value_name = "URL", env = source::SNAPSHOT)]
    snapshot: Option<ServerUrl>,
}

#[derive(Debug, clap::Args)]
struct Pins {
    /// Fail if the lock file is missing or does not match the manifest
    #[arg(long)]
    locked: bool,
    /// If Debian has dropped a pinned package, pin it again with a warning
    #[arg(long, conflicts_with = "locked")]
    repin_vanished: bool,
}

#[derive(Debug, clap::Args)]
pub(crate) struct KernelArguments {
    /// The kernel's recipe: a folder like igvm/kernel in Sealroom's source
    recipe: PathBuf,
    /// The file to write. FILE.json records its inputs
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Pin Debian's newest source and tools first
    #[arg(long, conflicts_with_all = ["locked", "repin_vanished"])]
    update: bool,
    #[command(flatten)]
    pins: Pins,
    #[command(flatten)]
    servers: Servers,
}

#[derive(Debug, clap::Args)]
pub(crate) struct LockArguments {
    #[command(flatten)]
    sources: Sources,
    /// Pin the newest version of every input, and not only of those that changed in the manifest
    #[arg(long)]
    update: bool,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    pins: Pins,
    /// The folder to write: absent, empty, or an image to replace
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The boot stub, which is the image's firmware [default: guest/stub beside this program]
    #[arg(long, value_name = "FILE")]
    stub: Option<PathBuf>,
    /// The attester, the guest's first process, statically linked [default: guest/attester beside
    /// this program]
    #[arg(long, value_name = "FILE")]
    attester: Option<PathBuf>,
    /// The guest's network proxy, statically linked [default: guest/proxy beside this program]
    #[arg(long, value_name = "FILE")]
    proxy: Option<PathBuf>,
    /// What `image kernel` wrote, for a manifest that names no kernel package [default: guest/kernel
    /// beside this program]
    #[arg(long, value_name = "FILE")]
    kernel: Option<PathBuf>,
}

impl Pins {
    fn pinning(&self) -> Pinning {
        match (self.locked, self.repin_vanished) {
            (true, _) => Pinning::Locked,
            (_, true) => Pinning::RepinVanished,
            _ => Pinning::Keep,
        }
    }
}

impl Sources {
    fn with<T>(
        self,
        work: impl FnOnce(&Builder<'_>, &Manifest) -> Result<T, BuildError>,
    ) -> anyhow::Result<T> {
        let manifest = source::manifest(&self.source)?;
        let manifest = match self.lock_file {
            Some(path) => manifest.locked_by(path),
            None => manifest,
        };
        let Servers { mirror, snapshot } = self.servers;
        source::with_builder(mirror, snapshot, |builder| work(builder, &manifest))
    }
}

pub(super) fn lock(arguments: LockArguments, output: Output) -> anyhow::Result<()> {
    let pinning = if arguments.update { Pinning::Update } else { Pinning::Keep };
    let (changed, path) = arguments.sources.with(|builder, manifest| {
        Ok((builder.lock(manifest, pinning)?, manifest.lock_path().display().to_string()))
    })?;
    output.done(&json!({ "lock": path, "changed": changed }), format!("{path} is up to date."))
}

pub(super) fn kernel(arguments: KernelArguments, output: Output) -> anyhow::Result<()> {
    let KernelArguments { recipe, out, update, pins, servers } = arguments;
    let pinning = if update { Pinning::Update } else { pins.pinning() };
    let sha256 = source::with_builder(servers.mirror, servers.snapshot, |builder| {
        builder.compile_kernel(&recipe, pinning, &out)
    })?;
    let file = out.to_string_lossy();
    let message = format!("Kernel {sha256} is in {}", Printable(&file));
    output.done(&json!({ "sha256": sha256, "file": file }), message)
}

pub(super) fn run(arguments: Arguments, json: bool) -> anyhow::Result<()> {
    let installed = GuestPrograms::installed_in(&crate::programs::programs()?);
    let programs = GuestPrograms {
        stub: arguments.stub.unwrap_or(installed.stub),
        attester: arguments.attester.unwrap_or(installed.attester),
        proxy: arguments.proxy.unwrap_or(installed.proxy),
        kernel: arguments.kernel.unwrap_or(installed.kernel),
    };
    let pinning = arguments.pins.pinning();
    let image = arguments
        .sources
        .with(|builder, manifest| builder.build(manifest, pinning, &programs, &arguments.out))?;
    report(&image, &arguments.out, json)
}

fn report(image: &Image, folder: &Path, json: bool) -> anyhow::Result<()> {
    let mut variants = Vec::new();
    for platform in Platform::ALL {
        for vcpus in image.vcpu_counts(platform) {
            variants.push(Variant::of(image, platform, vcpus)?);
        }
    }
    let id = image.id();
    let folder = folder.to_string_lossy();
    let mut out = BufWriter::new(io::stdout());
    if json {
        let report = json!({ "id": id, "folder": folder, "variants": variants });
        writeln!(out, "{report:#}")?;
        return Ok(out.flush()?);
    }
    writeln!(out, "Image {id} is in {}", Printable(&folder))?;
    writeln!(out, "PLATFORM   VCPUS  LAUNCH DIGEST")?;
    for Variant { platform, vcpus, measurement, .. } in variants {
        writeln!(out, "{platform:<9}  {vcpus:<5}  {measurement}")?;
    }
    Ok(out.flush()?)
}
