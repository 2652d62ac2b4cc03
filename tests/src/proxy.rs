//! The egress proxy outside a guest. The fake host dials one loopback port for any destination, and the
//! fake verifier allows every path but `/refused`, `/away` and `/waits`.

use std::io;
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use sealroom_egress::{
    Authority, CallError, Consent, Io, Origin, Policy, Proxy, Question, SandboxCa, Secret, Services,
};
use sealroom_proto::SecretValue;
use sealroom_rules::{Certificate, Destination, Rules};
use tokio::net::TcpStream;
use tokio::sync::watch;

use crate::Upstream;

/// A running proxy. It serves until the test's process ends.
pub struct NativeProxy {
    /// On 127.0.0.1.
    pub port: u16,
    /// The policy that it enforces.
    pub policy: watch::Sender<Arc<Policy>>,
    /// The port that the fake host dials.
    pub dials: Arc<AtomicU16>,
    /// The requests that the fake verifier has received.
    pub questions: Arc<Mutex<Vec<Question>>>,
    root: tempfile::NamedTempFile,
}

struct FakeServices(Arc<AtomicU16>, Arc<Mutex<Vec<Question>>>);

#[async_trait::async_trait]
impl Services for FakeServices {
    async fn dial(&self, _: &Destination, _: &Policy) -> io::Result<Box<dyn Io>> {
        let socket = TcpStream::connect(("127.0.0.1", self.0.load(Ordering::Relaxed))).await?;
        socket.set_nodelay(true).map(|()| Box::new(socket) as _)
    }

    async fn dial_workload(&self, _: u16) -> io::Result<Box<dyn Io>> {
        Err(io::ErrorKind::ConnectionRefused.into())
    }

    async fn consult(&self, question: Question) -> Result<Consent, CallError> {
        self.1.lock().unwrap().push(question.clone());
        match question.subject.line().rsplit('/').next() {
            Some("away") => return Err(CallError::unavailable("the verifier is away")),
            Some("waits") => std::future::pending().await,
            _ => {}
        }
        let secrets = question
            .secrets
            .iter()
            .map(|name| {
                (name.to_string(), Secret(SecretValue::new(format!("real-{name}\n").into())))
            })
            .collect();
        let consent = Consent {
            secrets,
            svid: question.wants_svid.then(|| Secret(SecretValue::new(b"an.svid".into()))),
        };
        (!question.subject.line().contains("/refused"))
            .then_some(consent)
            .ok_or(CallError::denied("the verifier says no"))
    }

    fn public_roots(&self) -> &[u8] {
        b""
    }
}

impl NativeProxy {
    /// Starts a proxy with `rules` in TOML that trusts the CAs of `upstreams`, and dials the first of them.
    pub fn start(rules: &str, upstreams: &[&Upstream]) -> Self {
        let mut rules = Rules::from_toml(format!("version = 1\n{rules}").as_bytes()).unwrap();
        rules.upstream_ca = upstreams.iter().map(|it| Certificate(it.root.clone())).collect();
        let policy =
            watch::Sender::new(Arc::new(Policy { rules: Arc::new(rules), ..Policy::default() }));
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let authority = SandboxCa::generate().unwrap();
        let root = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&root, pem::encode(&pem::Pem::new("CERTIFICATE", authority.certificate())))
            .unwrap();
        let native = Self {
            port: listener.local_addr().unwrap().port(),
            policy,
            dials: Arc::new(upstreams[0].port.into()),
            questions: Arc::default(),
            root,
        };
        let proxy = Proxy::new(
            native.policy.subscribe(),
            FakeServices(Arc::clone(&native.dials), Arc::clone(&native.questions)),
            Authority::new(&authority).unwrap(),
        );
        serve_in_background(listener, move |socket| {
            Arc::clone(&proxy).serve(socket, Origin::default())
        });
        native
    }

    /// Any other client, set up by the variables that a sandbox has.
    pub fn client(&self, program: &str) -> Command {
        let mut client = Command::new(program);
        client.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        for name in ["http_proxy", "https_proxy"] {
            client.env(name, format!("http://127.0.0.1:{}", self.port));
        }
        for name in ["SSL_CERT_FILE", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "NODE_EXTRA_CA_CERTS"]
        {
            client.env(name, self.root.path());
        }
        client
    }

    /// curl, set up to use it for every host.
    pub fn curl(&self) -> Command {
        let mut curl = Command::new("curl");
        curl.args([
            "-q",
            "-sS",
            "--noproxy",
            "",
            "--proxy",
            &format!("http://127.0.0.1:{}", self.port),
            "--cacert",
        ])
        .arg(self.root.path());
        curl
    }
}

/// Serves each connection on one background thread, as a guest does.
pub(crate) fn serve_in_background<F>(
    listener: std::net::TcpListener,
    serve: impl Fn(TcpStream) -> F + Send + 'static,
) where
    F: Future<Output: Send> + Send + 'static,
{
    listener.set_nonblocking(true).unwrap();
    std::thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(
            async {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                while let Ok((socket, _)) = listener.accept().await {
                    drop(socket.set_nodelay(true));
                    tokio::spawn(serve(socket));
                }
            },
        );
    });
}
