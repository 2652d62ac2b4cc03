//! `sealroom sandbox forward`.

use clap::Args;
use sealroom_sdk::{Client, SandboxId};

use super::connect;
use crate::interrupt::Interrupt;
use crate::output::{Output, warn};

#[derive(Args)]
pub(crate) struct ForwardArgs {
    /// The sandbox
    id: SandboxId,
    /// The port in the sandbox
    port: u16,
    /// The local port, which only you can use; 0 picks a free one [default: PORT]
    #[arg(long, value_name = "PORT")]
    local: Option<u16>,
}

pub(super) async fn forward(
    ForwardArgs { id, port, local }: ForwardArgs,
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    let forward = client.forward(connect(client, id).await?, port, local.unwrap_or(port)).await;
    let forward =
        forward.map_err(|error| anyhow::anyhow!("{error}; choose another with --local"))?;
    let address = forward.address();
    output.line(
        &serde_json::json!({ "address": address, "simulated": client.is_simulated() }),
        address,
    )?;
    // Catch signals, because dying by one would close each connection as if its data were complete.
    match Interrupt::catch()?.guard(forward.serve(warn)).await? {}
}
