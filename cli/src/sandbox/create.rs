//! Creating a sandbox.

use std::path::PathBuf;

use clap::Args;
use sealroom_sdk::{Client, Image, LaunchOptions, Sandbox, WorkloadName};

use crate::interrupt::Interrupt;
use crate::output::{evidence, note};

#[derive(Args)]
pub(crate) struct CreateArgs {
    /// The workload whose image, policy and secrets apply
    #[arg(long, value_name = "W")]
    workload: WorkloadName,
    /// The number of vCPUs [default: 1]
    #[arg(long, value_name = "N")]
    cpus: Option<u32>,
    /// Memory, such as 512M or 2G. The guest's files count against it [default: 512M]
    #[arg(long, value_name = "SIZE", value_parser = mebibytes)]
    memory: Option<u32>,
    /// Launch this image in place of the workload's, whose policy still judges it
    #[arg(long, value_name = "DIR")]
    image: Option<PathBuf>,
}

pub(super) async fn create(
    arguments: CreateArgs,
    client: &Client,
    interrupt: &mut Interrupt,
) -> anyhow::Result<Sandbox> {
    let mut options = LaunchOptions::default();
    options.cpus = arguments.cpus.unwrap_or(options.cpus);
    options.memory_mib = arguments.memory.unwrap_or(options.memory_mib);
    options.image = arguments.image.as_deref().map(Image::open).transpose()?;

    let id = interrupt.guard(client.launch(&arguments.workload, &options)).await?;
    // Cut short, a claim could leave a sandbox with secrets whose ID nobody was told.
    let sandbox = match client.claim(id, &arguments.workload).await {
        Ok(sandbox) => sandbox,
        Err(error) => {
            client.abandon(id).await;
            return Err(error.into());
        }
    };
    if let Err(interrupted) = interrupt.check().await {
        client.kill(id).await?;
        return Err(interrupted);
    }
    note(format!("Attested and claimed on {}.", evidence(client.is_simulated())));
    Ok(sandbox)
}

/// Units are powers of 1024 however they are spelled, and a bare number is MiB.
fn mebibytes(text: &str) -> Result<u32, String> {
    let lower = text.trim().to_ascii_lowercase();
    let number = lower.trim_end_matches(char::is_alphabetic);
    let unit = match &lower[number.len()..] {
        "" | "m" | "mb" | "mi" | "mib" => Some(1),
        "g" | "gb" | "gi" | "gib" => Some(1024),
        _ => None,
    };
    unit.and_then(|unit| number.trim().parse::<u32>().ok()?.checked_mul(unit))
        .ok_or_else(|| "expected a whole number of M or G, such as 512M or 2G".to_owned())
}

#[cfg(test)]
mod tests {
    use super::mebibytes;

    #[test]
    fn sizes_read_as_people_write_them() {
        for text in ["2048", "2048M", "2g", "2 GiB", "2GB", "2Gi"] {
            assert_eq!(mebibytes(text), Ok(2048), "{text}");
        }
        for text in ["", "G", "1.5G", "-1", "2T", "4194304G", "2é"] {
            assert!(mebibytes(text).is_err(), "{text}");
        }
    }
}
