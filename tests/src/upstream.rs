//! A web server on loopback that stands in for each upstream, and records its requests.

use std::convert::Infallible;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use sealroom_egress::{Authority, Io};
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;

type Body = BoxBody<Bytes, Infallible>;

/// One recorded request.
#[derive(Debug, Clone)]
pub struct Seen {
    /// `METHOD PATH VERSION`.
    pub line: String,
    /// As received.
    pub headers: HeaderMap,
    /// As text.
    pub body: String,
}

/// A running server. It serves until the test's process ends.
#[derive(Clone)]
pub struct Upstream {
    /// On 127.0.0.1.
    pub port: u16,
    /// Its CA, in DER.
    pub root: Vec<u8>,
    shared: Arc<Shared>,
}

struct Shared {
    seen: Mutex<Vec<Seen>>,
    next_event: Notify,
    files: tempfile::TempDir,
}

impl Upstream {
    /// The cookie that a login at `/site/login` earns.
    pub const SESSION: &str = "real-session-7c41e09b5d2a";

    /// With a certificate for `name`, or else without TLS.
    pub fn start(name: Option<&str>) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let ca = sealroom_egress::SandboxCa::generate().unwrap();
        let authority = Authority::new(&ca).unwrap();
        let acceptor = name.map(|name| {
            tokio_rustls::TlsAcceptor::from(authority.server(&name.parse().unwrap()).unwrap())
        });
        let shared = Arc::new(Shared {
            seen: Mutex::default(),
            next_event: Notify::new(),
            files: tempfile::tempdir().unwrap(),
        });
        let upstream = Self {
            port: listener.local_addr().unwrap().port(),
            root: ca.certificate().to_vec(),
            shared: Arc::clone(&shared),
        };
        // The server holds a weak reference, so that the files are removed when the test ends.
        let shared = Arc::downgrade(&shared);
        crate::proxy::serve_in_background(listener, move |socket| {
            let acceptor = acceptor.clone();
            let shared = shared.upgrade();
            async move {
                let shared = shared?;
                let stream: Box<dyn Io> = match acceptor {
                    Some(acceptor) => Box::new(acceptor.accept(socket).await.ok()?),
                    None => Box::new(socket),
                };
                // A request with `X-Close` ends its connection gracefully.
                let close = Notify::new();
                let service = hyper::service::service_fn(|request: Request<Incoming>| {
                    if request.headers().contains_key("x-close") {
                        close.notify_one();
                    }
                    Arc::clone(&shared).answer(request)
                });
                let server = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
                let mut served =
                    pin!(server.serve_connection_with_upgrades(TokioIo::new(stream), service));
                tokio::select! {
                    outcome = &mut served => return outcome.ok(),
                    () = close.notified() => served.as_mut().graceful_shutdown(),
                }
                served.await.ok()
            }
        });
        upstream
    }

    /// The requests that it has received since the last call.
    pub fn take_seen(&self) -> Vec<Seen> {
        std::mem::take(&mut self.shared.seen.lock().unwrap())
    }

    /// The folder that it serves at `/files`.
    pub fn files(&self) -> PathBuf {
        self.shared.files.path().to_owned()
    }

    /// A file of its CA in PEM.
    pub fn root_file(&self) -> String {
        let path = self.files().join("ca.pem");
        std::fs::write(&path, pem::encode(&pem::Pem::new("CERTIFICATE", &self.root[..]))).unwrap();
        path.into_os_string().into_string().unwrap()
    }

    /// A stream of events pauses after its first word until this is called.
    pub fn send_next_event(&self) {
        self.shared.next_event.notify_one();
    }
}

fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).boxed()
}

impl Shared {
    async fn answer(
        self: Arc<Self>,
        mut request: Request<Incoming>,
    ) -> Result<Response<Body>, http::Error> {
        let upgrade = hyper::upgrade::on(&mut request);
        let (head, body) = request.into_parts();
        let bytes = body.collect().await.map(|it| it.to_bytes()).unwrap_or_default();
        let body = String::from_utf8_lossy(&bytes).into_owned();
        let line =
            format!("{} {} {:?}", head.method, head.uri.path_and_query().unwrap(), head.version);
        self.seen.lock().unwrap().push(Seen {
            line,
            headers: head.headers.clone(),
            body: body.clone(),
        });
        if head.uri.path().starts_with(crate::mirror::PATH) {
            return Ok(crate::mirror::answer(self.files.path(), &head, &bytes)?.map(whole));
        }
        let answer = Response::builder();
        let query = head.uri.query().unwrap_or_default();
        match head.uri.path() {
            "/echo" => answer.header("x-echo", format!("{:?}", head.headers)).body(whole(format!("{:?}", head.headers))),
            "/refuses" if !query.is_empty() => answer.status(403).header("content-encoding", "gzip").body(whole("packed")),
            "/packed" => answer.header("content-encoding", "gzip").body(whole("packed")),
            "/refuses" => answer.status(403).body(whole(format!("{:?}", head.headers))),
            "/drip" => {
                let bytes = head.headers["authorization"].as_bytes().to_vec();
                let frames = tokio_stream::iter(bytes).map(|byte| Ok(Frame::data(vec![byte].into())));
                answer.header("content-type", query).body(BodyExt::boxed(StreamBody::new(frames)))
            }
            "/v1/says" => match head.headers.get("x-status") {
                Some(status) => answer.status(status.as_bytes()).body(whole(body)),
                None if query.is_empty() => answer.body(whole(body)),
                None => answer.header("content-encoding", query).body(whole(body)),
            },
            "/v1/lines" => answer.header("content-type", "application/json").body(self.events(false)),
            "/redirect" => answer.status(307).header("location", query).body(whole("")),
            // Each line becomes a cookie. A `!` becomes `real-`, so that the request need not hold the value.
            "/login" => {
                let body = body.replace('!', "real-");
                body.lines().fold(answer, |answer, line| answer.header("set-cookie", line)).body(whole(body.clone()))
            }
            "/stalls" => {
                let cookie = Bytes::copy_from_slice(head.headers["cookie"].as_bytes());
                let (sender, frames) = mpsc::channel(1);
                tokio::spawn(async move {
                    sender.send(Bytes::from("first\n")).await?;
                    self.next_event.notified().await;
                    sender.send(cookie).await
                });
                answer.body(BodyExt::boxed(StreamBody::new(ReceiverStream::new(frames).map(|it| Ok(Frame::data(it))))))
            }
            "/moved" => answer.status(308).header("location", format!("/echo?{query}")).body(whole(query.to_owned())),
            "/zeros" => {
                let block = Bytes::from(vec![0; 1 << 20]);
                answer.body(BodyExt::boxed(StreamBody::new(tokio_stream::iter(std::iter::repeat_n(block, query.parse().unwrap())).map(|it| Ok(Frame::data(it))))))
            }
            "/token" => answer.body(whole(json!({ "access_token": "exchanged-token", "token_type": "Bearer", "expires_in": 600 }).to_string())),
            "/site/login" => answer.header("content-type", "text/html").body(whole("<form method=post action=session><input name=user><button>Log in</button></form>")),
            // Not HttpOnly, and repeated in the account's page, so that only the proxy keeps it from scripts.
            "/site/session" => answer.status(303).header("location", "account").header("set-cookie", format!("session={}; Path=/; Secure", Upstream::SESSION)).body(whole("")),
            "/site/account" => {
                let cookie = head.headers.get("cookie").and_then(|it| it.to_str().ok()).unwrap_or_default();
                let greeting = if cookie.ends_with(Upstream::SESSION) { "Welcome" } else { "Log in first" };
                answer.header("content-type", "text/html").body(whole(format!("<h1>{greeting}</h1><p>{cookie}</p>")))
            }
            "/hook" => answer.body(whole(hook(&body.parse().unwrap()))),
            "/socket" => {
                tokio::spawn(async move {
                    let (mut from, mut to) = tokio::io::split(TokioIo::new(upgrade.await.ok()?));
                    tokio::io::copy(&mut from, &mut to).await.ok()
                });
                answer.status(101).header("connection", "upgrade").header("upgrade", "websocket").body(whole(""))
            }
            path @ ("/v1/chat/completions" | "/v1/messages") => answer.header("content-type", "text/event-stream").body(self.events(path == "/v1/messages")),
            path => match path.strip_prefix("/files/").map(|name| std::fs::read(self.files.path().join(name))) {
                Some(Ok(bytes)) => answer.body(whole(bytes)),
                Some(Err(_)) => answer.status(404).body(whole("")),
                None => answer.body(whole("served")),
            },
        }
    }

    /// The words `first` and `second`, as Anthropic's or OpenAI's API streams them.
    fn events(self: Arc<Self>, is_anthropic: bool) -> Body {
        let (sender, events) = mpsc::channel(1);
        let word = move |text: &str| match is_anthropic {
            true => format!(
                "event: content_block_delta\ndata: {}\n\n",
                json!({ "type": "content_block_delta", "index": 0, "delta": { "type": "text_delta", "text": text } })
            ),
            false => format!(
                "data: {}\n\n",
                json!({ "object": "chat.completion.chunk", "choices": [{ "index": 0, "delta": { "content": text } }] })
            ),
        };
        tokio::spawn(async move {
            sender.send(word("first")).await?;
            self.next_event.notified().await;
            sender.send(word("second")).await
        });
        BodyExt::boxed(StreamBody::new(
            ReceiverStream::new(events).map(|event| Ok(Frame::data(event.into()))),
        ))
    }
}

/// A webhook. It allows a subject with `please`, gives no decision for one with `mumble`, and redacts digits.
fn hook(message: &Value) -> String {
    let subject = message["subject"].to_string();
    let redacted =
        |name: &str| message[name].as_str().unwrap().replace(|it: char| it.is_ascii_digit(), "#");
    match message["event"].as_str() {
        _ if subject.contains("mumble") => json!({}),
        Some("redact") => json!({ "stdout": redacted("stdout"), "stderr": redacted("stderr") }),
        _ => json!({ "decision": if subject.contains("please") { "allow" } else { "deny" } }),
    }
    .to_string()
}
