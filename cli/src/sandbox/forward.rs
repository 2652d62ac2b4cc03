//! `sealroom sandbox forward`.

use std::net::Ipv4Addr;

use anyhow::Context;
use clap::Args;
use sealroom_sdk::{Client, SandboxId};
use tokio::net::TcpListener;

use super::enter;
use crate::output::{Output, warn};

#[derive(Args)]
pub(crate) struct ForwardArgs {
    /// The sandbox
    id: SandboxId,
    /// The port in the sandbox
    port: u16,
    /// The port here, which every user of this machine can reach; 0 for any [default: PORT]
    #[arg(long, value_name = "PORT")]
    local: Option<u16>,
}

pub(super) async fn forward(
    ForwardArgs { id, port, local }: ForwardArgs,
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    let (mut sandbox, local) = (enter(client, id).await?, local.unwrap_or(port));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local))
        .await
        .with_context(|| format!("cannot listen on port {local}; choose another with --local"))?;
    let address = listener.local_addr()?;
    output.line(
        &serde_json::json!({ "address": address, "simulated": client.is_simulated() }),
        address,
    )?;
    loop {
        let (mut stream, _) = listener.accept().await?;
        if !sandbox.is_connected() {
            sandbox = client.connect(id).await?;
        }
        drop(stream.set_nodelay(true));
        let sandbox = sandbox.clone();
        tokio::spawn(async move {
            if let Err(error) = sandbox.forward(port, &mut stream).await {
                // A reset, so that cut data never passes for the whole.
                drop(stream.set_zero_linger());
                warn(error);
            }
        });
    }
}
