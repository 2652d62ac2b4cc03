//! HTTP and gRPC over attested TCP connections.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response, Uri};
use hyper::body::{Body, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpStream};
use tower_service::Service;

use crate::{Endpoint, Judge, Policy, Stream, Target};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// For tonic's `connect_with_connector`. It dials the URI's host and port, and attests each
/// connection. Give tonic an `http://` URI, so that it adds no TLS of its own.
pub struct Connector<J = Policy> {
    endpoint: Endpoint<J>,
    target: Target,
}

impl<J: Judge> Endpoint<J> {
    /// A connector to `target`.
    pub fn connector(&self, target: Target) -> Connector<J> {
        Connector { endpoint: self.clone(), target }
    }

    /// Serves HTTP/1.1 and HTTP/2 for ever to the peers that are accepted. `service` may be a
    /// generated tonic server. Each request has an `Arc<Peer>` among its extensions.
    ///
    /// It keeps 128 connections that have not attested, dropping the oldest first, and 4,096 that have.
    pub async fn serve<S, B>(&self, listener: TcpListener, service: S) -> Infallible
    where
        S: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
        S::Error: Into<BoxError> + Send,
        S::Future: Send,
        B: Body + Send + 'static,
        B::Data: Send,
        B::Error: Into<BoxError>,
    {
        let accept = move |socket| {
            let endpoint = self.clone();
            let service = service.clone();
            async move { endpoint.accept(socket).await.map(|stream| serve_one(stream, service)) }
        };
        sealroom_rpc::listen(listener, accept).await
    }
}

async fn serve_one<S, B>(stream: Stream<TcpStream>, service: S)
where
    S: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
    S::Error: Into<BoxError> + Send,
    S::Future: Send,
    B: Body + Send + 'static,
    B::Data: Send,
    B::Error: Into<BoxError>,
{
    let peer = Arc::clone(stream.peer());
    let handler = hyper::service::service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(Arc::clone(&peer));
        let mut service = service.clone();
        async move {
            std::future::poll_fn(|context| service.poll_ready(context)).await?;
            service.call(request).await
        }
    });
    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http1().timer(TokioTimer::new());
    // The peer learns of a failure from its calls.
    drop(server.serve_connection(TokioIo::new(stream), handler).await);
}

impl<J: Judge> Service<Uri> for Connector<J> {
    type Response = TokioIo<Stream<TcpStream>>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let endpoint = self.endpoint.clone();
        let target = self.target;
        Box::pin(async move {
            let (host, port) =
                uri.host().zip(uri.port_u16()).ok_or("expected a URI with a host and a port")?;
            let socket = TcpStream::connect((host.trim_matches(['[', ']']), port)).await?;
            socket.set_nodelay(true)?;
            Ok(TokioIo::new(endpoint.connect(socket, target).await?))
        })
    }
}
