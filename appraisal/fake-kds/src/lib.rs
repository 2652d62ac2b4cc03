//! A loopback stand-in for AMD's key service, for tests. It shares no code with the client.
#![forbid(unsafe_code)]

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use sealroom_fake_amd::{CrlSpec, Extension, FakeAmd, Model, Product, Tcb};
use sealroom_util::Timestamp;

/// What the service does with one request.
#[derive(Debug, Clone)]
pub enum Reply {
    /// Answers 200 with this body.
    Body(Vec<u8>),
    /// Answers with this status and these header lines, each ending in CRLF.
    Status(u16, String),
    /// Sends nothing until [`FakeKds::release`], and then goes on to the next reply.
    Hang,
}

/// Serves until it is dropped. An unknown path gets 404.
#[derive(Debug)]
pub struct FakeKds {
    address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    defaults: HashMap<String, Reply>,
    queued: HashMap<String, VecDeque<Reply>>,
    requests: Vec<String>,
    released: bool,
    stopped: bool,
}

impl FakeKds {
    /// Listens on a free port of 127.0.0.1.
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let service = Self { address: listener.local_addr()?, shared: Arc::default() };
        let shared = Arc::clone(&service.shared);
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !shared.state().stopped) {
                let shared = Arc::clone(&shared);
                thread::spawn(move || shared.answer(&stream));
            }
        });
        Ok(service)
    }

    /// The base URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Serves `chip`'s chain and, unless it has a VLEK, its leaf.
    pub fn publish(&self, model: &Model, chip: &FakeAmd) {
        let chain =
            [chip.intermediate_der(), chip.root_der()].map(|der| pem::Pem::new("CERTIFICATE", der));
        self.serve(&chain_path(model), Reply::Body(pem::encode_many(&chain).into()));
        if model.csp_id.is_none() {
            self.serve(&vcek_path(model), Reply::Body(chip.leaf_der().to_vec()));
        }
    }

    /// Sets the default reply for `path`.
    pub fn serve(&self, path: &str, reply: Reply) {
        self.shared.state().defaults.insert(path.to_owned(), reply);
    }

    /// Gives `reply` once, ahead of the default reply.
    pub fn queue(&self, path: &str, reply: Reply) {
        self.shared.state().queued.entry(path.to_owned()).or_default().push_back(reply);
    }

    /// The path of every request so far.
    pub fn requests(&self) -> Vec<String> {
        self.shared.state().requests.clone()
    }

    /// How often `path` was asked for.
    pub fn count(&self, path: &str) -> usize {
        self.shared.state().requests.iter().filter(|each| *each == path).count()
    }

    /// Returns once `path` has been asked for.
    pub fn wait_for(&self, path: &str) {
        self.shared.wait_until(|state| state.requests.iter().any(|each| each == path));
    }

    /// Ends every hang.
    pub fn release(&self) {
        self.shared.state().released = true;
        self.shared.changed.notify_all();
    }
}

impl Drop for FakeKds {
    fn drop(&mut self) {
        self.shared.state().stopped = true;
        self.release();
        // Wakes the listener, which then sees that it has stopped.
        drop(TcpStream::connect(self.address));
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_until(&self, holds: impl Fn(&State) -> bool) {
        drop(self.changed.wait_while(self.state(), |state| !holds(state)));
    }

    fn next_reply(&self, path: &str) -> Option<Reply> {
        let mut state = self.state();
        let queued = state.queued.get_mut(path).and_then(VecDeque::pop_front);
        queued.or_else(|| state.defaults.get(path).cloned())
    }

    fn answer(&self, mut stream: &TcpStream) -> io::Result<()> {
        let lines = BufReader::new(stream).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else {
            return Ok(());
        };
        let mut reply = self.next_reply(path);
        self.state().requests.push(path.to_owned());
        self.changed.notify_all();
        if matches!(reply, Some(Reply::Hang)) {
            self.wait_until(|state| state.released);
            reply = self.next_reply(path);
        }
        let (status, headers, body) = match reply {
            Some(Reply::Body(body)) => (200, String::new(), body),
            Some(Reply::Status(status, headers)) => (status, headers, Vec::new()),
            Some(Reply::Hang) | None => (404, String::new(), Vec::new()),
        };
        let length = body.len();
        let head = format!(
            "HTTP/1.1 {status} Fake\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n"
        );
        stream.write_all(&[head.as_bytes(), &body].concat())
    }
}

/// Where AMD has the VCEK of `model`.
pub fn vcek_path(model: &Model) -> String {
    let Tcb { fmc, bootloader, tee, snp, microcode } = model.tcb;
    let levels = format!("blSPL={bootloader}&teeSPL={tee}&snpSPL={snp}&ucodeSPL={microcode}");
    match model.product {
        Product::Turin => {
            format!("/vcek/v1/Turin/{}?fmcSPL={fmc}&{levels}", hex::encode(&model.chip_id[..8]))
        }
        product => format!("/vcek/v1/{product:?}/{}?{levels}", hex::encode(model.chip_id)),
    }
}

/// Where AMD has the intermediate and the root above `model`.
pub fn chain_path(model: &Model) -> String {
    let kind = if model.csp_id.is_some() { "vlek" } else { "vcek" };
    format!("/{kind}/v1/{:?}/cert_chain", model.product)
}

/// Where AMD has the CRL of `model`'s product.
pub fn crl_path(model: &Model) -> String {
    format!("/vcek/v1/{:?}/crl", model.product)
}

/// A numbered CRL, as AMD issues them. `number` is below 128.
pub fn numbered_crl(number: u8, from: Timestamp, until: Timestamp, revoked: &[u64]) -> CrlSpec {
    let number = Extension { oid: vec![2, 5, 29, 20], critical: false, value: vec![2, 1, number] };
    CrlSpec {
        this_update: from.into(),
        next_update: until.into(),
        revoked: revoked.to_vec(),
        extensions: vec![number],
    }
}
