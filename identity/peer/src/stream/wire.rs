//! The TLS connection, shared by the application and the task that attests again at an interval (a
//! *renewal*).

use std::io::{self, IoSlice, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker, ready};

use futures_util::task::AtomicWaker;
use sealroom_handshake::Connection;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};

use super::frames::{self, Kind, MAX_LENGTH, Parser};

/// Who polls the connection: the application's reader or writer, or the renewal task.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum User {
    Reader,
    Writer,
    Renewer,
}

/// A stream remembers one waker for each direction, and here three users wait on it.
#[derive(Default)]
struct Waiting([AtomicWaker; 3]);

impl Waiting {
    fn of(&self, user: User) -> &AtomicWaker {
        &self.0[user as usize]
    }
}

impl Wake for Waiting {
    fn wake(self: Arc<Self>) {
        self.0.iter().for_each(AtomicWaker::wake);
    }
}

pub(super) struct Shared<S> {
    wire: Mutex<Wire<S>>,
    waiting: Arc<Waiting>,
    wake_all: Waker,
}

pub(super) struct Wire<S> {
    /// After a failure, its cause.
    tls: Result<Connection<S>, (io::ErrorKind, String)>,
    parser: Parser,
    sent_end: bool,
    /// How many flushes have completed, each leaving the TLS send queue empty.
    pub(super) flushes: u64,
}

impl<S> Shared<S> {
    pub(super) fn new(mut tls: Connection<S>) -> Self {
        // A frame is queued whole, and only once the queue is empty.
        match &mut tls {
            Connection::Client(tls) => tls.get_mut().1.set_buffer_limit(None),
            Connection::Server(tls) => tls.get_mut().1.set_buffer_limit(None),
        }
        let waiting = Arc::<Waiting>::default();
        let wire = Mutex::new(Wire {
            tls: Ok(tls),
            parser: Parser::default(),
            sent_end: false,
            flushes: 0,
        });
        Self { wire, wake_all: Arc::clone(&waiting).into(), waiting }
    }

    pub(super) fn poll<T>(
        &self,
        user: User,
        context: &Context<'_>,
        step: impl FnOnce(&mut Wire<S>, &mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        self.waiting.of(user).register(context.waker());
        let mut wire = self.lock();
        let before = wire.progress();
        let outcome = step(&mut wire, &mut Context::from_waker(&self.wake_all));
        if outcome.is_ready() {
            self.waiting.of(user).take();
        }
        // One user may have read what another waits for, or cleared its way.
        if wire.progress() != before || (user == User::Reader && outcome.is_ready()) {
            let others = [User::Reader, User::Renewer].into_iter().filter(|other| *other != user);
            others.for_each(|other| self.waiting.of(other).wake());
        }
        outcome
    }

    /// Closes the connection. Each later call fails for `cause`.
    pub(super) fn fail(&self, kind: io::ErrorKind, cause: String) {
        self.lock().fail(kind, cause);
        self.wake_all.wake_by_ref();
    }

    /// Takes the connection away, if its data was ended properly.
    pub(super) fn take_if_ended(&self) -> Option<Connection<S>> {
        let mut wire = self.lock();
        let closed = Err((io::ErrorKind::NotConnected, String::new()));
        std::mem::replace(&mut wire.tls, closed).ok().filter(|_| wire.sent_end)
    }

    fn lock(&self) -> MutexGuard<'_, Wire<S>> {
        self.wire.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S> Wire<S> {
    fn progress(&self) -> [bool; 4] {
        let parser = &self.parser;
        [parser.data_ahead > 0, parser.ended, parser.nonce.is_some(), parser.proof.is_some()]
    }

    fn fail(&mut self, kind: io::ErrorKind, cause: String) {
        if self.tls.is_ok() {
            self.tls = Err((kind, cause));
        }
    }
}

fn open<T>(tls: &mut Result<T, (io::ErrorKind, String)>) -> io::Result<&mut T> {
    tls.as_mut().map_err(|(kind, cause)| io::Error::new(*kind, cause.clone()))
}

impl<S: AsyncRead + AsyncWrite + Unpin> Wire<S> {
    pub(super) fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        while buffer.remaining() > 0 && !self.parser.ended {
            match self.poll_step(context, buffer) {
                Poll::Ready(Ok(())) => {}
                Poll::Pending if buffer.filled().len() > start => break,
                Poll::Ready(Err(error)) if buffer.filled().len() > start => {
                    self.fail(error.kind(), error.to_string());
                    break;
                }
                outcome => return outcome,
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Moves some data to `buffer`, or else some other bytes to the parser.
    fn poll_step(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut tls = Pin::new(open(&mut self.tls)?);
        let bytes = ready!(tls.as_mut().poll_fill_buf(context))?;
        if bytes.is_empty() {
            return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
        }
        let taken = if self.parser.data_ahead > 0 {
            let taken = bytes.len().min(self.parser.data_ahead).min(buffer.remaining());
            buffer.put_slice(&bytes[..taken]);
            self.parser.data_ahead -= taken;
            Ok(taken)
        } else {
            self.parser.feed(bytes)
        };
        let consumed = taken.map(|taken| tls.consume(taken));
        Poll::Ready(consumed.inspect_err(|error| self.fail(error.kind(), error.to_string())))
    }

    /// Waits for a nonce or a proof. Data that comes first waits for the application.
    pub(super) fn poll_control(
        &mut self,
        context: &mut Context<'_>,
        kind: Kind,
    ) -> Poll<io::Result<Vec<u8>>> {
        loop {
            if let Some(content) = self.parser.slot(kind).take() {
                return Poll::Ready(Ok(content));
            }
            if self.parser.data_ahead > 0 {
                return Poll::Pending;
            }
            ready!(self.poll_step(context, &mut ReadBuf::new(&mut [])))?;
        }
    }

    pub(super) fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.sent_end {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        let length = parts.iter().map(|part| part.len()).sum::<usize>().min(MAX_LENGTH);
        if length > 0 {
            ready!(self.poll_flush(context))?;
            self.queue(Kind::Data, parts, length)?;
            // As with any buffered writer, a later write or flush sends the rest.
            if let Poll::Ready(flushed) = self.poll_flush(context) {
                flushed?;
            }
        }
        Poll::Ready(Ok(length))
    }

    /// Queues one frame with the first `length` bytes of `parts`.
    pub(super) fn queue(
        &mut self,
        kind: Kind,
        parts: &[IoSlice<'_>],
        length: usize,
    ) -> io::Result<()> {
        let header = frames::header(kind, length)?;
        let mut left = length;
        let mut frame = vec![IoSlice::new(&header)];
        for part in parts {
            let taken = part.len().min(left);
            frame.push(IoSlice::new(&part[..taken]));
            left -= taken;
        }
        let queued = match open(&mut self.tls)? {
            Connection::Client(tls) => tls.get_mut().1.writer().write_vectored(&frame)?,
            Connection::Server(tls) => tls.get_mut().1.writer().write_vectored(&frame)?,
        };
        if queued != header.len() + length {
            self.fail(io::ErrorKind::WriteZero, "TLS took only a part of a frame".to_owned());
        }
        open(&mut self.tls).map(drop)
    }

    pub(super) fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(open(&mut self.tls)?).poll_flush(context))?;
        self.flushes += 1;
        Poll::Ready(Ok(()))
    }

    /// TLS stays open in both directions, for renewals.
    pub(super) fn poll_end(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.sent_end {
            self.queue(Kind::End, &[], 0)?;
            self.sent_end = true;
        }
        self.poll_flush(context)
    }
}
