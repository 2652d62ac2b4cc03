//! A workload on the `spiffe` and `spiffe-rustls` crates. It runs inside a sandbox.

use std::sync::Arc;

use anyhow::{Context, bail};
use futures_util::StreamExt;
use spiffe::{WorkloadApiClient, X509Source};
use spiffe_rustls::{authorizer, mtls_client, mtls_server};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let client = WorkloadApiClient::connect_env().await?;
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["follow"] => follow(&client).await?,
        ["token", audience] => println!("{}", client.fetch_jwt_token([audience], None).await?),
        ["validate", audience, token] => {
            println!("{}", client.validate_jwt_token(audience, token).await?.spiffe_id())
        }
        ["key"] => {
            let svid = client.fetch_x509_svid().await?;
            println!(
                "{}",
                serde_json::json!([svid.private_key().as_bytes(), svid.leaf().as_bytes()])
            );
        }
        [side @ ("connect" | "accept"), peer] => greet(side, peer).await?,
        _ => bail!("expected follow, token, validate, key, connect or accept"),
    }
    // A read of standard input that is still pending would hold the runtime.
    std::process::exit(0)
}

/// Prints the ID and the number of roots, until an SVID with another key comes with a second root.
async fn follow(client: &WorkloadApiClient) -> anyhow::Result<()> {
    let mut updates = Box::pin(client.stream_x509_contexts().await?);
    let mut first_key = None;
    loop {
        let context = updates.next().await.context("the stream ended")??;
        let svid = context.default_svid().context("no SVID")?;
        let bundle =
            context.bundle_set().get(svid.spiffe_id().trust_domain()).context("no bundle")?;
        let key = svid.private_key().as_bytes().to_vec();
        let roots = bundle.authorities().len();
        println!("{} {roots}", svid.spiffe_id());
        if *first_key.get_or_insert(key.clone()) != key && roots > 1 {
            return Ok(());
        }
    }
}

/// Mutual TLS with `peer` over standard input and output. The peer's message goes to standard error.
async fn greet(side: &str, peer: &str) -> anyhow::Result<()> {
    let source = X509Source::new().await?;
    let only_peer = authorizer::exact([peer])?;
    let wire = tokio::io::join(tokio::io::stdin(), tokio::io::stdout());
    let mut stream: TlsStream<_> = if side == "connect" {
        let config = mtls_client(source).authorize(only_peer).build()?;
        TlsConnector::from(Arc::new(config)).connect("peer.test".try_into()?, wire).await?.into()
    } else {
        let config = mtls_server(source).authorize(only_peer).build()?;
        TlsAcceptor::from(Arc::new(config)).accept(wire).await?.into()
    };
    stream.write_all(side.as_bytes()).await?;
    stream.shutdown().await?;
    let mut heard = String::new();
    stream.read_to_string(&mut heard).await?;
    eprint!("heard {heard}");
    Ok(())
}
