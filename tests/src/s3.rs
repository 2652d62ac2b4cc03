//! An S3 server, SeaweedFS, on loopback.

use std::net::TcpListener;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::{Request, Response};
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tempfile::TempDir;

use crate::{Run, eventually, third_party};

/// A running server with one bucket. Dropping it stops it.
pub struct S3 {
    _server: Run,
    port: u16,
    deletes: Arc<AtomicBool>,
    _folder: TempDir,
}

const ACCOUNT: &str = r#"{ "identities": [{ "name": "hostd", "actions": ["Admin"],
    "credentials": [{ "accessKey": "made-up", "secretKey": "also-made-up" }] }] }"#;

impl S3 {
    /// The file that `[s3]` names as `credentials`.
    pub const CREDENTIALS: &str = "access_key_id = 'made-up'\nsecret_access_key = 'also-made-up'\n";

    /// Returns once the bucket exists, or `None` if the test is skipped for lack of SeaweedFS.
    pub fn start() -> Option<Self> {
        let mut weed = Command::new(third_party::conda("weed")?);
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("account.json"), ACCOUNT).unwrap();
        weed.current_dir(&folder).args([
            "-logtostderr",
            "server",
            "-dir=.",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
        ]);
        weed.args([
            "-master.peers=none",
            "-master.volumeSizeLimitMB=64",
            "-volume.max=32",
            "-volume.minFreeSpace=1MiB",
        ]);
        weed.args([
            "-s3",
            "-s3.config=account.json",
            "-s3.port.iceberg=0",
            "-s3.localSocket=s3.sock",
            "-filer.localSocket=filer.sock",
        ]);
        let ports = free_ports();
        for (name, pair) in ["s3", "master", "volume", "filer"].into_iter().zip(ports.chunks(2)) {
            weed.args([
                format!("-{name}.port={}", pair[0]),
                format!("-{name}.port.grpc={}", pair[1]),
            ]);
        }
        let s3 = Self {
            _server: Run::start(&mut weed, b""),
            port: ports[0],
            deletes: Arc::new(true.into()),
            _folder: folder,
        };
        eventually("the bucket is made", || s3.ask("PUT", ""));
        Some(s3)
    }

    /// The table for `hostd.toml`. As at Google and Alibaba, its endpoint lacks DeleteObjects.
    pub fn table(&self, credentials: &str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let own = listener.local_addr().unwrap().port();
        let port = self.port;
        let deletes = Arc::clone(&self.deletes);
        crate::proxy::serve_in_background(listener, move |socket| {
            let deletes = Arc::clone(&deletes);
            let pass = service_fn(move |request: Request<Incoming>| {
                let is_refused = request.uri().query() == Some("delete")
                    || request.method() == "DELETE" && !deletes.load(Ordering::Relaxed);
                async move {
                    if is_refused {
                        return Ok(Response::builder()
                            .status(400)
                            .body(Either::Left(String::new()))
                            .unwrap());
                    }
                    let server = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
                    let (mut sender, connection) =
                        hyper::client::conn::http1::handshake(TokioIo::new(server)).await?;
                    tokio::spawn(connection);
                    sender.send_request(request).await.map(|it| it.map(Either::Right))
                }
            });
            hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(socket), pass)
        });
        format!(
            "\n[s3]\nbucket = 'sealed'\nregion = 'local'\nendpoint = 'http://127.0.0.1:{own}'\nprefix = 'a/b'\ncredentials = '{credentials}'\n"
        )
    }

    /// Sets whether the endpoint of [`Self::table`] accepts deletions.
    pub fn allow_deletes(&self, is_allowed: bool) {
        self.deletes.store(is_allowed, Ordering::Relaxed);
    }

    /// The number of objects in the bucket.
    pub fn count_objects(&self) -> usize {
        self.ask("GET", "?list-type=2").unwrap().matches("<Key>").count()
    }

    fn ask(&self, method: &str, query: &str) -> Option<String> {
        let mut curl = Command::new("curl");
        curl.args([
            "--silent",
            "--fail",
            "--noproxy",
            "*",
            "--max-time",
            "30",
            "--request",
            method,
            "--user",
            "made-up:also-made-up",
        ]);
        curl.args([
            "--aws-sigv4",
            "aws:amz:local:s3",
            "--header",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
        ]);
        let outcome =
            Run::start(curl.arg(format!("http://127.0.0.1:{}/sealed{query}", self.port)), b"")
                .finish();
        (outcome.code == Some(0)).then(|| outcome.ok())
    }
}

/// From below the range that the kernel gives out, so that no other test takes one meanwhile.
fn free_ports() -> Vec<u16> {
    let start = 20_000 + u16::try_from(std::process::id() % 1000).unwrap() * 8;
    (start..).filter(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).take(8).collect()
}
