//! `sealroom secret`.

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, ensure};
use clap::Subcommand;
use sealroom_sdk::{Client, SecretName, SecretValue, WorkloadName};

use crate::output::Output;

#[derive(Subcommand)]
pub(crate) enum SecretCommand {
    /// Store standard input, byte for byte, as a secret
    Put {
        /// The secret's name. Sandboxes read it at /run/secrets/NAME
        name: SecretName,
        /// The workload whose sandboxes get it
        #[arg(long, value_name = "W")]
        workload: WorkloadName,
    },
}

pub(crate) async fn run(
    SecretCommand::Put { name, workload }: SecretCommand,
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    let value = read_value(&name).context("cannot read the secret from standard input")?;
    ensure!(!value.expose().is_empty(), "standard input is empty; pipe the secret's value in");
    ensure!(
        value.expose().len() <= SecretValue::MAX_BYTES,
        "a secret has at most {} bytes",
        SecretValue::MAX_BYTES
    );
    client.put_secret(&workload, &name, value).await?;
    let simulated = client.is_simulated();
    let domain = if simulated { ", in a simulated trust domain" } else { "" };
    output.done(
        &serde_json::json!({ "name": name, "workload": workload, "simulated": simulated }),
        format!("Secret {name} is stored for workload {workload}{domain}."),
    )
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
