//! `sealroom secret`.

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use sealroom_sdk::{Client, SecretName, SecretValue, SecretVersion, WorkloadName};
use serde_json::json;

use crate::output::Output;
use crate::table::table;

#[derive(Subcommand)]
pub(crate) enum SecretCommand {
    /// Store standard input, byte for byte, as a secret's new version
    Put(Secret),
    /// List the versions that are kept, without their values
    List {
        /// The workload
        #[arg(long, value_name = "W")]
        workload: WorkloadName,
    },
    /// Give sandboxes another of the kept versions
    Select {
        #[command(flatten)]
        secret: Secret,
        /// The version
        #[arg(long, value_name = "N")]
        version: u32,
    },
    /// Destroy a secret. Running sandboxes lose its file at their next renewal or connection
    Delete {
        #[command(flatten)]
        secret: Secret,
        /// Only this version, which must not be current
        #[arg(long, value_name = "N")]
        version: Option<u32>,
    },
}

#[derive(Args)]
pub(crate) struct Secret {
    /// The secret's name. Sandboxes read it at /run/secrets/NAME
    name: SecretName,
    /// The workload whose sandboxes get it
    #[arg(long, value_name = "W")]
    workload: WorkloadName,
}

pub(crate) async fn run(
    command: SecretCommand,
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    let (Secret { name, workload }, outcome, (key, versions)) = match command {
        SecretCommand::List { workload } => {
            let versions = client.secrets(&workload).await?;
            let row = |it: &SecretVersion| {
                [
                    it.name.to_string(),
                    it.version.to_string(),
                    it.stored_at.to_string(),
                    if it.current { "current" } else { "kept" }.to_owned(),
                ]
            };
            return output.report(
                &versions,
                table(["NAME", "VERSION", "STORED", "STATE"], versions.iter().map(row)),
            );
        }
        SecretCommand::Put(secret) => {
            let version = client
                .put_secret(&secret.workload, &secret.name, checked_value(&secret.name)?)
                .await?;
            (secret, format!("is stored as version {version}"), ("version", json!(version)))
        }
        SecretCommand::Select { secret, version } => {
            client.select_secret(&secret.workload, &secret.name, version).await?;
            (secret, format!("is now version {version}"), ("version", json!(version)))
        }
        SecretCommand::Delete { secret, version } => {
            let destroyed = client.delete_secret(&secret.workload, &secret.name, version).await?;
            (
                secret,
                version.map_or("is deleted".to_owned(), |version| {
                    format!("has lost version {version}")
                }),
                ("destroyed", json!(destroyed)),
            )
        }
    };
    let simulated = client.is_simulated();
    let domain = if simulated { ", in a simulated trust domain" } else { "" };
    output.done(
        &json!({ "name": name, "workload": workload, key: versions, "simulated": simulated }),
        format!("Secret {name} of workload {workload} {outcome}{domain}."),
    )
}

fn checked_value(name: &SecretName) -> anyhow::Result<SecretValue> {
    let value = read_value(name).context("cannot read the secret from standard input")?;
    ensure!(!value.expose().is_empty(), "standard input is empty; pipe the secret's value in");
    ensure!(
        value.expose().len() <= SecretValue::MAX_BYTES,
        "a secret has at most {} bytes",
        SecretValue::MAX_BYTES
    );
    Ok(value)
}

fn read_value(name: &SecretName) -> io::Result<SecretValue> {
    if io::stdin().is_terminal() {
        return Ok(SecretValue::new(
            rpassword::prompt_password(format!("Value of {name}: "))?.into_bytes(),
        ));
    }
    // With all its room reserved the buffer never moves, so it leaves no copy behind.
    let limit = SecretValue::MAX_BYTES + 1;
    let mut bytes = Vec::with_capacity(2 * limit);
    let read = io::stdin().take(limit as u64).read_to_end(&mut bytes);
    let value = SecretValue::new(bytes);
    read.map(|_| value)
}
