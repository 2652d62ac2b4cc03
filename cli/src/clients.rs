//! `sealroom client` and `sealroom restore`.
//!
//! A client "claims" a sandbox when it takes a booted guest as its own. A verifier that was
//! restored from a backup releases no secret until `restore confirm`.

use clap::Subcommand;
use sealroom_sdk::{Certificate, Client, ClientName};
use sealroom_util::Sha256Digest;
use serde_json::json;

use crate::confirmation::unconfirmed;
use crate::output::Output;
use crate::table::table;

#[derive(Subcommand)]
pub(crate) enum ClientCommand {
    /// List the certificates that have not expired. `sealroom verifier issue-client` makes them
    List,
    /// Revoke a client's certificates, and kill the sandboxes that it claimed or connected to
    Revoke {
        /// The client's name
        name: ClientName,
        /// Only the certificate with this key, as `client list` shows it
        #[arg(long)]
        key: Option<Sha256Digest>,
    },
}

#[derive(Subcommand)]
pub(crate) enum RestoreCommand {
    /// Let a restored verifier release secrets again. First repeat the revocations and changes made
    /// since the backup
    Confirm,
}

pub(crate) async fn run(
    command: ClientCommand,
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    match command {
        ClientCommand::List => {
            let certificates = client.administration().certificates().await?;
            let row = |it: &Certificate| {
                let until =
                    if it.revoked { "revoked".to_owned() } else { it.expires_at.to_string() };
                [it.name.to_string(), it.role.clone(), until, it.key.to_string()]
            };
            output.report(
                &certificates,
                table(["NAME", "ROLE", "UNTIL", "KEY"], certificates.iter().map(row)),
            )
        }
        ClientCommand::Revoke { name, key } => {
            let done = client.administration().revoke_client(&name, key).await?;
            let mut value = json!(done);
            value["unconfirmed"] =
                json!(unconfirmed(client.administration().await_revocation(&name).await));
            let loss = if done.sandboxes == 0 {
                ""
            } else {
                " Their workspaces go back to their last checkpoints."
            };
            output.done(
                &value,
                format!(
                    "Certificates of {name} revoked: {}. Sandboxes killed: {}.{loss}",
                    done.certificates, done.sandboxes
                ),
            )
        }
    }
}

pub(crate) async fn restore(
    RestoreCommand::Confirm: RestoreCommand,
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    client.administration().confirm_restore().await?;
    output.done(
        &json!({ "confirmed": true, "simulated": client.is_simulated() }),
        "The restore is confirmed.",
    )
}
