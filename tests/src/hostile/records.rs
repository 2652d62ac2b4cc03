//! Tampering with a TLS connection, one whole record at a time.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};

const ENCRYPTED: u8 = 23;
const DELAY: Duration = Duration::from_secs(1);

/// The latest encrypted record of any connection that was left alone.
static OVERHEARD: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// What befalls a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Harm {
    /// It arrives late.
    Delay,
    /// It never arrives.
    Drop,
    /// It arrives after the next one.
    Reorder,
    /// It arrives twice.
    Replay,
    /// One of another connection comes first.
    Splice,
    /// One of its bits changes.
    Flip,
    /// The connection ends half-way through it.
    Cut,
}

/// Whose records are harmed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sender {
    /// The side that opened the connection.
    Caller,
    /// The other.
    Callee,
}

/// Harms the first encrypted record that each connection sends once this is armed, unless it is spared.
#[derive(Debug, Clone)]
pub struct Tamper {
    harm: Harm,
    sender: Sender,
    spared: usize,
    is_armed: Arc<AtomicBool>,
}

impl Tamper {
    /// Not armed yet.
    pub fn new(harm: Harm, sender: Sender) -> Self {
        Self { harm, sender, spared: 0, is_armed: Arc::default() }
    }

    /// Lets each connection's first `records` encrypted records pass.
    pub fn sparing(self, records: usize) -> Self {
        Self { spared: records, ..self }
    }

    /// Arms it, and its clones.
    pub fn arm(&self) -> &Self {
        self.is_armed.store(true, Ordering::SeqCst);
        self
    }
}

/// Carries both directions until either ends.
pub(super) async fn carry(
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
            is_encrypted && encrypted > it.spared && it.is_armed.load(Ordering::SeqCst)
        });
        match due.map(|tamper| tamper.harm) {
            None if is_encrypted && tamper.is_none() => {
                OVERHEARD.lock().unwrap().clone_from(&record)
            }
            None => {}
            Some(Harm::Delay) => tokio::time::sleep(DELAY).await,
            Some(Harm::Drop) => continue,
            Some(Harm::Reorder) => record = [read(&mut from).await?, record].concat(),
            Some(Harm::Replay) => record = record.repeat(2),
            Some(Harm::Splice) => record = [OVERHEARD.lock().unwrap().clone(), record].concat(),
            Some(Harm::Flip) => *record.last_mut().unwrap() ^= 1,
            Some(Harm::Cut) => return to.write_all(&record[..record.len() / 2]).await,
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
