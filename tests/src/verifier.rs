//! A verifier by itself, with no hostd and no VM.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use sealroom_handshake::Prover;
use sealroom_identity::{Anchor, Claim, Credentials, TrustBundle, tls};
use sealroom_proto::v1::verifier_client::VerifierClient;
use sealroom_proto::{SecretValue, v1};
use sealroom_rpc::Transport;
use sealroom_util::{Measurement, Sha256Digest};
use serde_json::Value;
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::Status;

use crate::guest::{CHIP, MEASUREMENT};
use crate::{Guest, Outcome, Run, built};

const LISTEN: &str = "listen = { clients = '127.0.0.1:0', guests = '127.0.0.1:0', web = '127.0.0.1:0', metrics = '127.0.0.1:0' }";

/// A state folder of a simulated trust domain.
pub struct Verifier(TempDir);

/// A running `serve`. Dropping it is a `kill -9`.
pub struct Server {
    /// The process.
    pub run: Run,
    ready: Value,
}

/// A client of the verifier.
#[derive(Clone)]
pub struct Caller {
    /// Its key and chain.
    pub credentials: Credentials,
    /// The root key of its trust domain.
    pub anchor: Anchor,
}

pub(crate) async fn dial(address: &str) -> std::io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true).map(|()| stream)
}

impl Verifier {
    /// Limits that no test reaches.
    pub const UNLIMITED: &str = "limits = { connections_per_second = 1000000, calls_per_second = 1000000, recorded_refusals_per_minute = 1000000 }";

    /// With these lines of configuration, and no trust domain yet.
    pub fn configured(settings: &str) -> Self {
        let verifier = Self(tempfile::tempdir().unwrap());
        verifier.configure(settings);
        verifier
    }

    /// Replaces those lines.
    pub fn configure(&self, settings: &str) {
        fs::write(self.path("verifier.toml"), format!("version = 1\n{LISTEN}\n{settings}"))
            .unwrap();
    }

    /// Runs `init`.
    pub fn init(self) -> Self {
        fs::write(self.path("root.der"), CHIP.root_der()).unwrap();
        self.run(&[
            "verifier",
            "init",
            "--trust-domain",
            "example.org",
            "--simulated-root",
            "root.der",
        ])
        .ok();
        self
    }

    /// A path in the folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `sealroom`, in the folder, as the client that [`Self::act_as`] chose.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(built("sealroom"));
        command.current_dir(&self.0).args(arguments);
        command
            .env("SEALROOM_VERIFIER_STATE", ".")
            .env("SEALROOM_CONFIG", "client.toml")
            .env("SOFTHSM2_CONF", "softhsm2.conf");
        command
    }

    /// Runs that command.
    pub fn run(&self, arguments: &[&str]) -> Outcome {
        Run::start(&mut self.command(arguments), b"").finish()
    }

    /// Starts a replica.
    pub fn serve(&self) -> Server {
        Server::start(&mut self.command(&["verifier", "serve"]))
    }

    /// Issues a certificate, as `NAME.pem`.
    pub fn issue(&self, name: &str, role: &str) -> Caller {
        let file = format!("{name}.pem");
        self.run(&["verifier", "issue-client", name, "--role", role, "--out", &file]).ok();
        let anchor = TrustBundle::load(&self.path("trust.pem")).unwrap().anchor().clone();
        Caller { credentials: Credentials::load(&self.path(&file)).unwrap(), anchor }
    }

    /// Makes later commands those of the client `name`, at `server`.
    pub fn act_as(&self, name: &str, server: &Server) {
        let address = server.address("clients");
        let text = format!(
            "version = 1\ntrust = 'trust.pem'\ncredentials = '{name}.pem'\nverifier.address = '{address}'"
        );
        fs::write(self.path("client.toml"), text).unwrap();
    }

    /// Exports the log as `log`, checks it, and returns its rows.
    pub fn audit(&self, filter: &[&str]) -> Vec<Value> {
        self.run(&["audit", "export", "--out", "log"]).ok();
        self.run(&[&["audit", "query", "log"], filter].concat())
            .ok()
            .lines()
            .map(|line| line.parse().unwrap())
            .collect()
    }
}

impl Server {
    /// Runs a command that ends in `serve`.
    pub fn start(command: &mut Command) -> Self {
        let mut run = Run::start(command, b"");
        Self { ready: run.first_line().parse().unwrap(), run }
    }

    /// The address of the listener for `clients`, `guests` or `metrics`.
    pub fn address(&self, listener: &str) -> &str {
        self.ready[listener].as_str().unwrap()
    }
}

impl Caller {
    /// Mutual TLS with the verifier at `address`.
    pub async fn connect(&self, address: &str) -> Result<Transport, Status> {
        let config =
            tls::grpc_client(&self.credentials, tls::Server::Verifier(self.anchor.clone()))
                .unwrap();
        Ok(Transport::new(
            TlsConnector::from(config).connect(tls::unnamed_server(), dial(address).await?).await?,
        )
        .await?)
    }

    /// Creates the workload `job`, which `user` may use too, with the secret `key`.
    pub async fn create_job(&self, server: &Server) {
        let mut client =
            VerifierClient::new(self.connect(server.address("clients")).await.unwrap());
        let image = v1::ImageChoice {
            image_id: Sha256Digest::of(b"").to_string(),
            measurements: vec![Measurement::from_bytes(MEASUREMENT).to_string()],
            ..Default::default()
        };
        let workload = v1::CreateWorkloadRequest {
            name: "job".into(),
            image: Some(image),
            clients: vec!["user".into()],
            ..Default::default()
        };
        client.create_workload(workload).await.unwrap();
        client
            .put_secret(v1::PutSecretRequest {
                workload: "job".into(),
                name: "key".into(),
                value: Some(SecretValue::new(b"value".into())),
                ..Default::default()
            })
            .await
            .unwrap();
    }

    /// Claims `guest` (takes it for this client) over `link`, and returns the inclusion proof of
    /// the claim's audit record.
    pub async fn claim(&self, link: &Transport, guest: &Guest) -> Result<String, Status> {
        let claim = Claim {
            sandbox: guest.id(),
            attester_key: guest.key().public().clone(),
            workload: "job".parse().unwrap(),
        };
        let request = v1::ClaimSandboxRequest {
            signature: claim.sign(&self.anchor, self.credentials.key()).unwrap(),
            sandbox_id: claim.sandbox.to_string(),
            attester_key: claim.attester_key.as_der().to_vec(),
            workload: "job".into(),
            ..Default::default()
        };
        Ok(VerifierClient::new(link.clone()).claim_sandbox(request).await?.into_inner().receipt)
    }

    /// Has a new guest enrolled, claimed and given its secret. Returns it, with the claim's inclusion proof.
    pub async fn release(&self, server: &Server) -> Result<(Guest, String), Status> {
        let guest = Guest::new(&self.anchor);
        let link = guest.enrol(server.address("guests")).await?;
        let receipt = self.claim(&self.connect(server.address("clients")).await?, &guest).await?;
        assert_eq!(Guest::admit(&link, self).await?, ["key"]);
        Ok((guest, receipt))
    }
}
