//! `sealroom gateway`: a local gRPC server that attests sandboxes on behalf of programs without an
//! SDK.

use std::fs::{self, Permissions};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::{ArgGroup, Args};
use sealroom_sdk::{Client, Gateway, SecretValue};
use sealroom_util::file;
use serde_json::json;
use tokio::net::{UnixListener, UnixStream};

use crate::interrupt::{Interrupt, Interrupted};
use crate::output::{Output, evidence, note};

const TOKEN_BYTES: std::ops::RangeInclusive<usize> = 16..=1024;

#[derive(Args)]
#[command(group(ArgGroup::new("endpoint").required(true)))]
pub(crate) struct GatewayArgs {
    /// Listen on a Unix socket, which only this user can use
    #[arg(long, value_name = "FILE", group = "endpoint")]
    socket: Option<PathBuf>,
    /// Listen on loopback, such as 127.0.0.1:7070. Each call needs `authorization: Bearer TOKEN`
    #[arg(long, value_name = "ADDRESS", group = "endpoint", requires = "token_file")]
    listen: Option<SocketAddr>,
    /// The file that holds the token, made if missing
    #[arg(long, value_name = "FILE", conflicts_with = "socket")]
    token_file: Option<PathBuf>,
}

pub(crate) async fn run(
    arguments: GatewayArgs,
    client: Client,
    output: Output,
) -> anyhow::Result<()> {
    let simulated = client.is_simulated();
    let mut interrupt = Interrupt::catch()?;
    let gateway = Gateway::new(client);
    let announce = |address: String| {
        note(format!("The gateway attests each sandbox on {}.", evidence(simulated)));
        output.line(&json!({ "address": address, "simulated": simulated }), &address)
    };
    let serve = async {
        if let Some((address, token_file)) = arguments.listen.zip(arguments.token_file) {
            ensure!(
                address.ip().is_loopback(),
                "a gateway listens only on loopback, not on {address}"
            );
            let token = token(&token_file)?;
            let listener = sealroom_rpc::bind(address)
                .with_context(|| format!("cannot listen on {address}"))?;
            announce(listener.local_addr()?.to_string())?;
            match gateway.listen(listener, token).await? {}
        }
        let path = std::path::absolute(arguments.socket.context("expected --socket or --listen")?)?;
        let listener =
            bind(&path).await.with_context(|| format!("cannot listen on {}", path.display()))?;
        let _removed_at_the_end = tempfile::TempPath::try_from_path(&path)?;
        announce(format!("unix://{}", path.display()))?;
        loop {
            let (stream, _) = listener.accept().await?;
            // Check the peer's user too, since the socket began to listen before its mode was set.
            if stream
                .peer_cred()
                .is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw())
            {
                tokio::spawn(gateway.clone().serve(stream));
            }
        }
    };
    let ended: anyhow::Result<()> = interrupt.guard::<_, anyhow::Error>(serve).await;
    ended.or_else(|error| if error.is::<Interrupted>() { Ok(()) } else { Err(error) })
}

/// Replaces a socket that nobody listens on, and nothing else.
async fn bind(path: &Path) -> io::Result<UnixListener> {
    let is_socket = path.symlink_metadata().is_ok_and(|it| it.file_type().is_socket());
    if is_socket
        && UnixStream::connect(path)
            .await
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600)).map(|()| listener)
}

fn token(path: &Path) -> anyhow::Result<SecretValue> {
    if !path.try_exists()? {
        let mut random = [0; 32];
        aws_lc_rs::rand::fill(&mut random).ok().context("no random bytes")?;
        file::write_private(path, (hex::encode(random) + "\n").as_bytes())?;
    }
    let text = SecretValue::new(file::read(path, 4096)?);
    let token =
        text.expose().strip_prefix("\u{feff}".as_bytes()).unwrap_or(text.expose()).trim_ascii();
    ensure!(
        TOKEN_BYTES.contains(&token.len()) && token.iter().all(u8::is_ascii_graphic),
        "{}: expected a token of {} to {} visible ASCII characters",
        path.display(),
        TOKEN_BYTES.start(),
        TOKEN_BYTES.end()
    );
    Ok(SecretValue::new(token.to_vec()))
}
