//! The workload's connections: to the proxy by name, or to an address that stands for a destination.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request, Response};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use sealroom_guest_contract::HOST_NAME;
use sealroom_identity::SecretName;
use sealroom_rules::{Action, Destination, Protocol, Subject};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::messages::{
    Body, CONNECTION_WINDOW_BYTES, MAX_BUFFER_BYTES, MAX_HEADER_BYTES, Refusal,
    STREAM_WINDOW_BYTES, whole,
};
use crate::queues::Counted;
use crate::upstream::Pool;
use crate::{Io, Policy, Proxy, Question, discarding_the_rest};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
const TLS_HANDSHAKE: u8 = 0x16;
const MAX_STREAMS: u32 = 32;

type AfterUpgrade = std::pin::Pin<Box<dyn Future<Output = ()> + Send>>;

/// Which commands a connection comes from.
#[derive(Clone, Default)]
pub struct Origin {
    /// The name of the command manifest that they run under: a list of the files, hosts and secrets that they
    /// may use.
    pub manifest: Option<String>,
}

/// One connection that carries HTTP.
pub(crate) struct Session {
    pub(crate) proxy: Arc<Proxy>,
    pub(crate) origin: Origin,
    /// The connection's fixed destination. `None` if each request names its own.
    pub(crate) tunnel: Option<(Protocol, Destination)>,
    pub(crate) pool: Pool,
    /// What becomes of the connection after an upgrade. It runs in the connection's own task, so it still counts
    /// towards the limit on connections.
    upgrade_task: mpsc::Sender<AfterUpgrade>,
}

impl Origin {
    pub(crate) fn check_access(
        &self,
        policy: &Policy,
        destination: &Destination,
    ) -> Result<(), Refusal> {
        if policy.has_expired {
            return Err(Refusal::busy(
                "this sandbox's credentials have expired, and its verifier does not answer",
            ));
        }
        let Some(name) = &self.manifest else { return Ok(()) };
        let is_listed = policy
            .rules
            .manifest
            .get(name)
            .is_some_and(|manifest| manifest.reaches(&destination.host));
        is_listed.then_some(()).ok_or_else(|| {
            Refusal::denied(format_args!(
                "the manifest {name} does not list the host {}",
                destination.host
            ))
        })
    }

    /// A command under a command manifest may use only the secrets that it lists.
    pub(crate) fn check_secret(&self, policy: &Policy, name: &SecretName) -> Result<(), Refusal> {
        let Some(manifest) = &self.manifest else { return Ok(()) };
        let is_listed =
            policy.rules.manifest.get(manifest).is_some_and(|it| it.secrets.contains(name));
        is_listed.then_some(()).ok_or_else(|| {
            Refusal::denied(format_args!("the manifest {manifest} does not list the secret {name}"))
        })
    }
}

/// A port of the sandbox's own addresses is the workload's, unless a rule makes it the host's.
pub(crate) fn is_own(policy: &Policy, destination: &Destination) -> bool {
    let name = destination.host.as_str();
    let is_own = match destination.host.address() {
        Some(address) => address.is_loopback() || address.is_unspecified(),
        None => ["localhost", HOST_NAME].contains(&name) || name.ends_with(".localhost"),
    };
    is_own && policy.rules.egress.protocol(destination).is_none()
}

impl Proxy {
    /// Serves a client that knows that it speaks to a proxy.
    pub async fn serve(self: Arc<Self>, stream: impl Io, origin: Origin) {
        self.serve_http(Box::new(stream), origin, None).await;
    }

    /// Serves a client that believes that it has connected directly to `destination`.
    pub async fn serve_as(
        self: Arc<Self>,
        destination: Destination,
        stream: impl Io,
        origin: Origin,
    ) {
        match self.tunnel(&destination, &origin).await {
            Ok(upstream) => {
                self.serve_tunnel(Box::new(stream), upstream, destination, origin).await
            }
            // Its protocol is unknown, so the refusal is a plain line for a person to read.
            Err(refusal) => {
                let mut stream = stream;
                let line = refusal.as_line();
                drop(stream.write_all(line.as_bytes()).await.and(stream.shutdown().await));
            }
        }
    }

    /// Dials the upstream of an opaque TCP tunnel. `None` if the proxy must parse the connection as HTTP.
    async fn tunnel(
        &self,
        destination: &Destination,
        origin: &Origin,
    ) -> Result<Option<Box<dyn Io>>, Refusal> {
        let policy = self.policy();
        if policy.rules.egress.protocol(destination) != Some(Protocol::Tcp) {
            return Ok(None);
        }
        origin.check_access(&policy, destination)?;
        if policy
            .rules
            .egress
            .decide(Protocol::Tcp, destination, None, &policy.labels)
            .map_err(Refusal::denied)?
            .action
            != Action::Allow
        {
            let question = Question {
                subject: Subject::Tunnel { destination: destination.clone() },
                secrets: Vec::new(),
                wants_svid: false,
            };
            self.services.consult(question).await?;
        }
        let permit = self.upstreams.take(1).await?;
        let stream = self
            .services
            .dial(destination, &policy)
            .await
            .map_err(|error| Refusal::failed(destination, &error))?;
        Ok(Some(Box::new(policy.cancellable(Counted { stream, _permit: permit }))))
    }

    /// A command under a manifest has its own network, so the workload's ports are not its own.
    pub(crate) async fn dial_own_port(
        &self,
        destination: &Destination,
        origin: &Origin,
    ) -> Result<Box<dyn Io>, Refusal> {
        if origin.manifest.is_none()
            && let Ok(stream) = self.services.dial_workload(destination.port).await
        {
            return Ok(stream);
        }
        Err(Refusal::bad_gateway(format_args!(
            "nothing listens on that port in this sandbox; for the host's, ask the workload's owner for --allow-egress {destination}"
        )))
    }

    /// TLS is accepted even for a destination that no rule allows, so that the refusal reaches the
    /// client as a response.
    async fn serve_tunnel(
        self: Arc<Self>,
        mut stream: Box<dyn Io>,
        upstream: Option<Box<dyn Io>>,
        destination: Destination,
        origin: Origin,
    ) {
        if let Some(mut upstream) = upstream {
            return drop(copy_bidirectional(&mut stream, &mut upstream).await);
        }
        let accept = async {
            let mut stream = BufReader::new(stream);
            if stream.fill_buf().await?.first() != Some(&TLS_HANDSHAKE) {
                return io::Result::Ok((Protocol::Http, Box::new(stream) as Box<dyn Io>));
            }
            Ok((
                Protocol::Https,
                Box::new(
                    TlsAcceptor::from(self.authority.server_with_aliases(&destination.host)?)
                        .accept(stream)
                        .await?,
                ),
            ))
        };
        if let Ok(Ok((protocol, stream))) = timeout(HANDSHAKE_TIMEOUT, accept).await {
            self.serve_http(stream, origin, Some((protocol, destination))).await;
        }
    }

    fn serve_http(
        self: Arc<Self>,
        stream: Box<dyn Io>,
        origin: Origin,
        tunnel: Option<(Protocol, Destination)>,
    ) -> AfterUpgrade {
        let (upgrade_task, mut upgrade_tasks) = mpsc::channel(1);
        let session =
            Arc::new(Session { proxy: self, origin, tunnel, pool: Pool::default(), upgrade_task });
        let serving = Arc::clone(&session);
        let service = service_fn(move |request: Request<Incoming>| {
            let session = Arc::clone(&serving);
            async move {
                let answer = if request.method() == Method::CONNECT {
                    session.connect(request).await
                } else {
                    session.request(discarding_the_rest(request)).await
                };
                answer.or_else(Refusal::into_response)
            }
        });
        Box::pin(async move {
            let mut server = auto::Builder::new(TokioExecutor::new());
            server
                .http1()
                .timer(TokioTimer::new())
                .header_read_timeout(HANDSHAKE_TIMEOUT)
                .max_buf_size(MAX_BUFFER_BYTES)
                .auto_date_header(false);
            server
                .http2()
                .max_concurrent_streams(MAX_STREAMS)
                .initial_stream_window_size(STREAM_WINDOW_BYTES)
                .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
                .max_send_buf_size(MAX_BUFFER_BYTES)
                .max_header_list_size(MAX_HEADER_BYTES);
            tokio::select! {
                _ = server.serve_connection_with_upgrades(TokioIo::new(stream), service) => {}
                () = session.pool.yield_to_others(&session.proxy) => {}
            }
            drop(session);
            if let Ok(upgrade_task) = upgrade_tasks.try_recv() {
                upgrade_task.await;
            }
        })
    }
}

impl Session {
    async fn connect(&self, request: Request<Incoming>) -> Result<Response<Body>, Refusal> {
        if self.tunnel.is_some() || request.version() > http::Version::HTTP_11 {
            return Err(Refusal::malformed(
                "CONNECT works only as an HTTP/1 request to the proxy itself",
            ));
        }
        let destination = Destination::parse(&request.uri().to_string(), Protocol::Tcp)
            .map_err(Refusal::malformed)?;
        let upstream = if is_own(&self.proxy.policy(), &destination) {
            Some(self.proxy.dial_own_port(&destination, &self.origin).await?)
        } else {
            self.proxy.tunnel(&destination, &self.origin).await?
        };
        let proxy = Arc::clone(&self.proxy);
        let origin = self.origin.clone();
        self.after_upgrade(hyper::upgrade::on(request), |stream| {
            proxy.serve_tunnel(stream, upstream, destination, origin)
        });
        Ok(Response::new(whole("")))
    }

    pub(crate) fn after_upgrade<F>(
        &self,
        upgrade: hyper::upgrade::OnUpgrade,
        then: impl FnOnce(Box<dyn Io>) -> F + Send + 'static,
    ) where
        F: Future<Output = ()> + Send,
    {
        drop(self.upgrade_task.try_send(Box::pin(async move {
            if let Ok(stream) = upgrade.await {
                then(Box::new(TokioIo::new(stream))).await;
            }
        })));
    }
}
