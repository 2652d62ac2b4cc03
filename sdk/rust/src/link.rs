//! A connection over mutual TLS, made when first needed and again if it ends.

use std::sync::Arc;
use std::time::Duration;

use sealroom_identity::{Credentials, tls};
use sealroom_rpc::Transport;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio_rustls::TlsConnector;
use tonic::{Response, Status};

use crate::{Error, ErrorKind, Party};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const CALL_DEADLINE: Duration = Duration::from_secs(30);

pub(crate) struct Link {
    party: Party,
    pub(crate) address: String,
    tls: Arc<rustls::ClientConfig>,
    transport: Mutex<Option<Transport>>,
}

impl Link {
    pub(crate) fn new(
        party: Party,
        address: String,
        own: &Credentials,
        server: tls::Server,
    ) -> Result<Self, Error> {
        let tls = tls::grpc_client(own, server).map_err(Error::input)?;
        Ok(Self { party, address, tls, transport: Mutex::default() })
    }

    pub(crate) async fn transport(&self) -> Result<Transport, Error> {
        let mut kept = self.transport.lock().await;
        if let Some(transport) = kept.as_ref().filter(|transport| !transport.is_closed()) {
            return Ok(transport.clone());
        }
        let Self { party, address, .. } = self;
        let unreachable = |cause| {
            Error::new(
                ErrorKind::Unavailable(*party),
                format!("cannot reach {party} at {address}: {cause}"),
            )
        };
        let connected =
            tokio::time::timeout(CONNECT_DEADLINE, self.connect()).await.map_err(|_| {
                unreachable(format!("no answer within {} s", CONNECT_DEADLINE.as_secs()))
            })?;
        Ok(kept.insert(connected.map_err(|error| unreachable(error.to_string()))?).clone())
    }

    async fn connect(&self) -> std::io::Result<Transport> {
        let stream = TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        let connector = TlsConnector::from(Arc::clone(&self.tls));
        Transport::new(connector.connect(tls::unnamed_server(), stream).await?).await
    }
}

/// Awaits a call that should answer promptly.
pub(crate) async fn call<T>(
    party: Party,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, Error> {
    call_within(CALL_DEADLINE, party, call).await
}

pub(crate) async fn call_within<T>(
    deadline: Duration,
    party: Party,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, Error> {
    tokio::time::timeout(deadline, call)
        .await
        .map_err(|_| Error::lost(party, format!("no answer within {} s", deadline.as_secs())))?
        .map(Response::into_inner)
        .map_err(|status| Error::from_status(party, &status))
}
