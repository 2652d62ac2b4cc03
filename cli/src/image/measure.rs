//! `sealroom image measure`.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use sealroom_image::{Image, ImageError, Launch, Platform};
use sealroom_util::Measurement;
use serde::Serialize;

/// Reads `Y` once KVM can start SEV-SNP guests.
const SNP_SWITCH: &str = "/sys/module/kvm_amd/parameters/sev_snp";

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The image's folder
    #[arg(value_name = "DIR")]
    pub(super) image: PathBuf,
    /// The number of vCPUs
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub(super) vcpus: u32,
    /// "simulated" or "snp" [default: snp on an SEV-SNP host, else simulated]
    #[arg(long)]
    platform: Option<Platform>,
}

/// One way to launch an image.
#[derive(Serialize)]
pub(super) struct Variant {
    pub(super) platform: Platform,
    pub(super) vcpus: u32,
    pub(super) measurement: Measurement,
    pub(super) measured_bytes: u64,
}

impl Variant {
    pub(super) fn of(image: &Image, platform: Platform, vcpus: u32) -> Result<Self, ImageError> {
        Ok(Self::of_launch(&image.launch(platform, vcpus)?))
    }

    pub(super) fn of_launch(launch: &Launch) -> Self {
        Self {
            platform: launch.platform(),
            vcpus: launch.vcpus(),
            measurement: launch.measurement(),
            measured_bytes: launch.measured_bytes(),
        }
    }
}

impl Arguments {
    pub(super) fn platform(&self) -> anyhow::Result<Platform> {
        (self.platform.map_or_else(|| host_platform(Path::new(SNP_SWITCH)), Ok))
            .with_context(|| format!("cannot read {SNP_SWITCH}; choose with --platform"))
    }
}

pub(super) fn run(arguments: &Arguments, json: bool) -> anyhow::Result<()> {
    let platform = arguments.platform()?;
    let variant = Variant::of(&Image::open(&arguments.image)?, platform, arguments.vcpus)?;
    let text = if json {
        serde_json::to_string_pretty(&variant)?
    } else {
        variant.measurement.to_string()
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn host_platform(switch: &Path) -> io::Result<Platform> {
    match fs::read_to_string(switch) {
        Ok(state) if state.trim() == "Y" => Ok(Platform::Snp),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(Platform::Simulated),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_platform_follows_kvm() {
        let folder = tempfile::tempdir().unwrap();
        let switch = folder.path().join("sev_snp");
        assert_eq!(host_platform(&switch).unwrap(), Platform::Simulated);
        for (state, platform) in [("N\n", Platform::Simulated), ("Y\n", Platform::Snp)] {
            fs::write(&switch, state).unwrap();
            assert_eq!(host_platform(&switch).unwrap(), platform);
        }
        assert!(host_platform(folder.path()).is_err());
    }
}
