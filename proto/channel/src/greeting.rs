//! The first bytes on the channel between a guest and its host: the guest names itself, and the host sends the
//! launch document, which names the workload and its owner's root key.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{bounded, invalid};

const MAGIC: &[u8; 16] = b"sealroom-chan/1\n";
const DOCUMENT: &str = "a launch document";

/// The largest launch document.
pub const MAX_LAUNCH_DOCUMENT_BYTES: u16 = 4096;

/// The guest's half. Returns the launch document, which is not yet checked against its hash in the report's
/// HOST_DATA.
///
/// The guest writes first, since a virtio port reads as closed until the host end is connected.
pub async fn greet_host(
    port: &mut (impl AsyncRead + AsyncWrite + Unpin),
    sandbox_id: &[u8; 16],
) -> io::Result<Vec<u8>> {
    port.write_all(&[*MAGIC, *sandbox_id].concat()).await?;
    let length = bounded(DOCUMENT, port.read_u16().await?.into(), MAX_LAUNCH_DOCUMENT_BYTES)?;
    let mut document = vec![0; length.into()];
    port.read_exact(&mut document).await?;
    Ok(document)
}

/// The host's half. Returns the sandbox ID that the guest gave, which serves only for routing.
pub async fn greet_guest(
    port: &mut (impl AsyncRead + AsyncWrite + Unpin),
    launch_document: &[u8],
) -> io::Result<[u8; 16]> {
    let length = bounded(DOCUMENT, launch_document.len(), MAX_LAUNCH_DOCUMENT_BYTES)?;
    let mut magic = [0; 16];
    let mut sandbox_id = [0; 16];
    port.read_exact(&mut magic).await?;
    if magic != *MAGIC {
        let expected = MAGIC.escape_ascii();
        let actual = magic.escape_ascii();
        return Err(invalid(format!("expected the greeting {expected}, found {actual}")));
    }
    port.read_exact(&mut sandbox_id).await?;
    port.write_all(&[&length.to_be_bytes(), launch_document].concat()).await?;
    Ok(sandbox_id)
}
