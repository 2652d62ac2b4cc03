//! `sealroom image build`.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use sealroom_formats::Printable;
use sealroom_image::{Image, Platform};
use sealroom_image_build::{Cache, GuestPrograms, Manifest};
use serde_json::json;

use super::measure::Variant;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The TOML file that describes the image
    manifest: PathBuf,
    /// The folder to write: absent, empty, or an image to replace
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The boot stub [default: guest/stub beside this program]
    #[arg(long, value_name = "FILE")]
    stub: Option<PathBuf>,
    /// The static attester [default: guest/attester beside this program]
    #[arg(long, value_name = "FILE")]
    attester: Option<PathBuf>,
}

pub(super) fn run(arguments: Arguments, json: bool) -> anyhow::Result<()> {
    let manifest = Manifest::read(&arguments.manifest)?;
    let program = std::env::current_exe().context("cannot find this program's folder")?;
    let installed = GuestPrograms::installed_in(program.parent().unwrap_or(&program));
    let programs = GuestPrograms {
        stub: arguments.stub.unwrap_or(installed.stub),
        attester: arguments.attester.unwrap_or(installed.attester),
    };
    let cache = Cache::from_environment()?;
    let image =
        sealroom_image_build::build(&manifest, &programs, &cache, &arguments.out, &|step| {
            // A closed standard error is no reason to stop building.
            let _ = writeln!(io::stderr(), "{step}");
        })?;
    report(&image, &arguments.out, json)
}

fn report(image: &Image, folder: &Path, json: bool) -> anyhow::Result<()> {
    let mut variants = Vec::new();
    for platform in Platform::ALL {
        for vcpus in image.vcpu_counts(platform) {
            variants.push(Variant::of(image, platform, vcpus)?);
        }
    }
    let (id, folder) = (image.id(), folder.to_string_lossy());
    let mut out = BufWriter::new(io::stdout());
    if json {
        let report = json!({ "id": id, "folder": folder, "variants": variants });
        writeln!(out, "{report:#}")?;
        return Ok(out.flush()?);
    }
    writeln!(out, "Image {id} is in {}", Printable(&folder))?;
    writeln!(out, "PLATFORM   VCPUS  LAUNCH DIGEST")?;
    for Variant { platform, vcpus, measurement } in variants {
        writeln!(out, "{platform:<9}  {vcpus:<5}  {measurement}")?;
    }
    Ok(out.flush()?)
}
