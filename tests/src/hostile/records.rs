//! Tampering with a TLS connection, one whole record at a time.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};

const ENCRYPTED: u8 = 23;
const DELAY: Duration = Duration::from_secs(1);

/// The latest encrypted record of any connection that was left alone.
static CAPTURED: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// What happens to a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// It arrives late.
    Delay,
    /// It never arrives.
    Drop,
    /// It arrives after the next one.
    Reorder,
    /// It arrives twice.
    Replay,
    /// A record of another connection is inserted before it.
    Splice,
    /// One of its bits changes.
    Flip,
    /// The connection ends half-way through it.
    Cut,
}

/// The side whose records are tampered with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sender {
    /// The side that opened the connection.
    Caller,
    /// The side that accepted it.
    Callee,
}

/// Once armed, applies a fault to the next encrypted record of each connection.
#[derive(Debug, Clone)]
pub struct Tamper {
    fault: Fault,
    sender: Sender,
    skipped: usize,
    is_armed: Arc<AtomicBool>,
}

impl Tamper {
    /// Does nothing until [`Self::arm`] is called.
    pub fn new(fault: Fault, sender: Sender) -> Self {
        Self { fault, sender, skipped: 0, is_armed: Arc::default() }
    }

    /// Lets each connection's first `records` encrypted records pass.
    pub fn skipping(self, records: usize) -> Self {
        Self { skipped: records, ..self }
    }

    /// Starts tampering, in its clones too.
    pub fn arm(&self) -> &Self {
        self.is_armed.store(true, Ordering::SeqCst);
        self
    }
}

/// Carries both directions until either ends.
pub(super) async fn relay_records(
    caller: impl AsyncRead + AsyncWrite,
    callee: impl AsyncRead + AsyncWrite,
    tamper: Option<Tamper>,
) {
    let (from_caller, to_caller) = split(caller);
    let (from_callee, to_callee) = split(callee);
    let of = |sender| tamper.as_ref().filter(|tamper| tamper.sender == sender);
    tokio::select! {
        _ = pass(from_caller, to_callee, of(Sender::Caller)) => {}
        _ = pass(from_callee, to_caller, of(Sender::Callee)) => {}
    }
}

async fn pass(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut tamper: Option<&Tamper>,
) -> io::Result<()> {
    let mut encrypted = 0;
    loop {
        let mut record = read(&mut from).await?;
        let is_encrypted = record[0] == ENCRYPTED;
        encrypted += usize::from(is_encrypted);
        let due = tamper.take_if(|it| {
            is_encrypted && encrypted > it.skipped && it.is_armed.load(Ordering::SeqCst)
        });
        match due.map(|tamper| tamper.fault) {
            None if is_encrypted && tamper.is_none() => {
                CAPTURED.lock().unwrap().clone_from(&record)
            }
            None => {}
            Some(Fault::Delay) => tokio::time::sleep(DELAY).await,
            Some(Fault::Drop) => continue,
            Some(Fault::Reorder) => record = [read(&mut from).await?, record].concat(),
            Some(Fault::Replay) => record = record.repeat(2),
            Some(Fault::Splice) => record = [CAPTURED.lock().unwrap().clone(), record].concat(),
            Some(Fault::Flip) => *record.last_mut().unwrap() ^= 1,
            Some(Fault::Cut) => return to.write_all(&record[..record.len() / 2]).await,
        }
        to.write_all(&record).await?;
    }
}

async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut record = vec![0; 5];
    from.read_exact(&mut record).await?;
    record.resize(5 + usize::from(u16::from_be_bytes([record[3], record[4]])), 0);
    from.read_exact(&mut record[5..]).await.map(|_| record)
}
