//! Connections to a sandbox's ports.

use sealroom_proto::v1::Forwarded;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;

use crate::link::call;
use crate::{Error, Party, Sandbox};

impl Sandbox {
    /// Joins `stream` to a new connection to `port` on the sandbox's loopback, until both directions have ended.
    pub async fn forward(
        &self,
        port: u16,
        stream: impl AsyncRead + AsyncWrite,
    ) -> Result<(), Error> {
        let (outgoing, requests) = mpsc::channel(2);
        drop(outgoing.send(Forwarded { port: port.into(), ..Forwarded::default() }).await);
        let incoming =
            call(Party::Sandbox, self.guest().forward(ReceiverStream::new(requests))).await?;
        let spliced = sealroom_rpc::splice(
            stream,
            incoming.map(|message| message.map(Forwarded::into_data)),
            outgoing,
            Forwarded::of,
        )
        .await;
        spliced.map_err(|error| Error::lost(Party::Sandbox, format_args!("port {port}: {error}")))
    }
}
