//! Mutually attested connections over TCP.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use sealroom_fake_amd::{FakeAmd, Guest};
use sealroom_peer::{Identity, Policy, Refusal, Reporter, Roots, SignedReport, Target, Tsm};
use sealroom_util::Measurement;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;

use crate::call::{Call, Runtime};
use crate::failure::Failure;
use crate::values::{Json, parse};
use crate::verify::Expected;

const READ_BYTES: usize = 1 << 16;

type Attested = sealroom_peer::Stream<TcpStream>;

/// A simulated chip. It signs whatever it is told, and so proves nothing.
struct Simulated(FakeAmd, Guest);

impl Reporter for Simulated {
    fn report(&mut self, report_data: &[u8; 64]) -> io::Result<SignedReport> {
        let report = self.0.sign(&Guest { report_data: *report_data, ..self.1.clone() }).to_vec();
        Ok(SignedReport { report, certificate_table: self.0.certificate_table() })
    }
}

/// The keys of a new simulated chip.
#[pyfunction]
pub(crate) fn simulated_chip() -> PyResult<Vec<u8>> {
    Ok(FakeAmd::generate().map_err(Failure::unavailable)?.to_bytes().to_vec())
}

/// `chip` holds the keys from `simulated_chip`, and `runs` is the launch digest that its reports
/// will state.
fn simulate(chip: &[u8], runs: &str) -> Result<(Identity, Roots), Failure> {
    let chip = FakeAmd::from_bytes(chip).map_err(Failure::input)?;
    let mut guest =
        Guest { measurement: *parse::<Measurement>("runs", runs)?.as_bytes(), ..Guest::default() };
    aws_lc_rs::rand::fill(&mut guest.report_id).map_err(Failure::unavailable)?;
    let roots = Roots::simulated(chip.root_der()).map_err(Failure::input)?;
    Ok((Identity::new(Simulated(chip, guest)).map_err(Failure::unavailable)?, roots))
}

fn on_hardware() -> Result<Identity, Failure> {
    static OPENED: AtomicU32 = AtomicU32::new(0);
    let tsm = Tsm::open(&format!(
        "sealroom-python-{}-{}",
        std::process::id(),
        OPENED.fetch_add(1, Ordering::Relaxed)
    ));
    let tsm = tsm.map_err(|error| Failure::unavailable(format_args!("this machine gives no SEV-SNP reports ({error}); to try the handshake, use a SimulatedChip")))?;
    Identity::new(tsm).map_err(Failure::unavailable)
}

impl From<sealroom_peer::Error> for Failure {
    fn from(error: sealroom_peer::Error) -> Self {
        let checks = match &error {
            sealroom_peer::Error::Rejected(Refusal::Evidence(refusal)) => {
                json!(refusal.verdict().refusals().collect::<Vec<_>>())
            }
            sealroom_peer::Error::Rejected(Refusal::Mismatch { check, expected, actual }) => {
                json!([{ "name": check, "outcome": "failed", "expected": expected, "actual": actual }])
            }
            sealroom_peer::Error::Rejected(_) => json!([]),
            sealroom_peer::Error::Refused(_) => return Self::new("denied", error),
            _ => return Self::unavailable(error),
        };
        Self { checks, ..Self::new("attestation", error) }
    }
}

#[pyclass(frozen, module = "sealroom._native")]
pub(crate) struct Endpoint {
    runtime: Runtime,
    inner: sealroom_peer::Endpoint,
}

#[pymethods]
impl Endpoint {
    #[new]
    fn new(expected: Expected, simulated: Option<(PyBackedBytes, String)>) -> PyResult<Self> {
        let (identity, roots) = match &simulated {
            Some((chip, runs)) => simulate(chip, runs)?,
            None => (on_hardware()?, Roots::amd()),
        };
        identity.set_endorsements(expected.endorsements()?.to_der());
        let inner =
            sealroom_peer::Endpoint::new(identity, Policy::evidence(roots, expected.policy()?));
        Ok(Self { runtime: Runtime::current()?, inner })
    }

    fn connect(&self, host: String, port: u16, sandbox_id: Option<&str>) -> PyResult<Call> {
        let target = sandbox_id
            .map(|text| parse("sandbox_id", text))
            .transpose()?
            .map_or(Target::AnyAllowed, Target::Sandbox);
        let endpoint = self.inner.clone();
        let runtime = self.runtime;
        runtime.stream(|_| async move {
            let socket = TcpStream::connect((host.as_str(), port))
                .await
                .and_then(|it| it.set_nodelay(true).map(|()| it));
            let socket = socket
                .map_err(|error| Failure::unavailable(format_args!("{host}:{port}: {error}")))?;
            Ok(Stream::new(runtime, endpoint.connect(socket, target).await?))
        })
    }

    fn listen(&self, host: String, port: u16) -> PyResult<Call> {
        let endpoint = self.inner.clone();
        let runtime = self.runtime;
        runtime.stream::<(), _>(|events| async move {
            let listener = TcpListener::bind((host.as_str(), port)).await;
            let listener =
                listener.map_err(|error| Failure::input(format_args!("{host}:{port}: {error}")))?;
            events.send("started", listener.local_addr().map_err(Failure::input)?.port()).await;
            let attest = |socket| {
                let endpoint = endpoint.clone();
                let events = events.clone();
                async move {
                    let stream = endpoint
                        .accept(socket)
                        .await
                        .inspect_err(|error| events.send_if_room("refused", error.to_string()))?;
                    Ok::<_, sealroom_peer::Error>(async move {
                        events.send("accepted", Stream::new(runtime, stream)).await
                    })
                }
            };
            match sealroom_rpc::listen(listener, attest).await {}
        })
    }
}

#[pyclass(frozen, module = "sealroom._native")]
pub(crate) struct Stream {
    runtime: Runtime,
    reader: Arc<Mutex<ReadHalf<Attested>>>,
    writer: Arc<Mutex<WriteHalf<Attested>>>,
}

impl Stream {
    /// Returns the stream, and what is known of the peer.
    fn new(runtime: Runtime, stream: Attested) -> (Self, Json) {
        let peer = stream.peer();
        let peer = json!({
            "sandbox_id": peer.sandbox_id(), "did": peer.did(), "measurement": peer.launch_digest(),
            "product": peer.platform().product, "simulated": peer.simulated(),
        });
        let (reader, writer) = tokio::io::split(stream);
        (
            Self {
                runtime,
                reader: Arc::new(Mutex::new(reader)),
                writer: Arc::new(Mutex::new(writer)),
            },
            Json(peer),
        )
    }
}

#[pymethods]
impl Stream {
    fn receive(&self) -> PyResult<Call> {
        let reader = Arc::clone(&self.reader);
        self.runtime.stream(|_| async move {
            let mut bytes = Vec::with_capacity(READ_BYTES);
            reader
                .lock()
                .await
                .read_buf(&mut bytes)
                .await
                .map(|_| bytes)
                .map_err(Failure::unavailable)
        })
    }

    /// Cannot be cancelled, so the peer never takes a partial message as complete.
    fn send(&self, data: PyBackedBytes) -> PyResult<Call> {
        let writer = Arc::clone(&self.writer);
        self.runtime.start(|_, _| async move {
            let mut writer = writer.lock().await;
            writer.write_all(&data).await.map_err(Failure::unavailable)?;
            writer.flush().await.map_err(Failure::unavailable)
        })
    }

    fn shutdown(&self) -> PyResult<Call> {
        let writer = Arc::clone(&self.writer);
        self.runtime.stream(|_| async move {
            writer.lock().await.shutdown().await.map_err(Failure::unavailable)
        })
    }
}
