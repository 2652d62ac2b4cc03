//! What an interpreter and its children print.

use std::collections::VecDeque;
use std::sync::Arc;

use sealroom_proto::CHUNK_BYTES;
use sealroom_proto::v1::run_code_response::Event;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::task::JoinSet;

/// Of each stream, between two cells.
const KEPT_BYTES: usize = 64 << 10;
/// The most that the workload can make a pipe hold.
const MAX_PIPE_BYTES: usize = 1 << 20;

/// Standard output and error. Between cells a task reads them, so that a server that a cell
/// started never stalls on its log. The next cell gets the latest part.
pub(super) struct Printed {
    streams: Arc<Mutex<Streams>>,
    idle_reader: JoinSet<()>,
}

pub(super) struct Streams([Stream; 2]);

struct Stream {
    /// `None` once it has ended.
    pipe: Option<pipe::Receiver>,
    kind: fn(Vec<u8>) -> Event,
    kept: VecDeque<u8>,
}

impl Printed {
    pub(super) fn new(stdout: pipe::Receiver, stderr: Option<pipe::Receiver>) -> Self {
        let stream = |pipe, kind| Stream { pipe, kind, kept: VecDeque::new() };
        let streams =
            [stream(Some(stdout), Event::Stdout as _), stream(stderr, Event::Stderr as _)];
        Self { streams: Arc::new(Mutex::new(Streams(streams))), idle_reader: JoinSet::new() }
    }

    /// Takes the streams for a cell.
    pub(super) async fn take(&mut self) -> OwnedMutexGuard<Streams> {
        self.idle_reader.shutdown().await;
        Arc::clone(&self.streams).lock_owned().await
    }

    /// Gives them back after the cell.
    pub(super) fn read_while_idle(&mut self, mut streams: OwnedMutexGuard<Streams>) {
        self.idle_reader.spawn(async move {
            let [stdout, stderr] = &mut streams.0;
            tokio::join!(stdout.keep_latest(), stderr.keep_latest());
        });
    }
}

impl Streams {
    /// Waits for the next piece. A cancelled wait loses nothing.
    pub(super) async fn next(&mut self) -> Event {
        let [stdout, stderr] = &mut self.0;
        tokio::select! {
            bytes = stdout.next() => Event::Stdout(bytes),
            bytes = stderr.next() => Event::Stderr(bytes),
        }
    }

    /// All that has been printed by now.
    pub(super) fn so_far(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        for Stream { pipe, kind, kept } in &mut self.0 {
            let mut bytes = Vec::from(std::mem::take(kept));
            // tokio may not have heard yet that the pipe is readable.
            if let Some(pipe) = &*pipe
                && let Ok(count @ 1..) = rustix::io::ioctl_fionread(pipe)
            {
                bytes.reserve_exact(usize::try_from(count).unwrap_or(0).min(MAX_PIPE_BYTES));
                let _ = rustix::io::read(pipe, rustix::buffer::spare_capacity(&mut bytes));
            }
            events.extend((!bytes.is_empty()).then(|| kind(bytes)));
        }
        events
    }
}

impl Stream {
    async fn next(&mut self) -> Vec<u8> {
        if self.kept.is_empty() { self.read().await } else { std::mem::take(&mut self.kept).into() }
    }

    /// Never returns after the stream's end.
    async fn read(&mut self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(CHUNK_BYTES);
        if let Some(pipe) = &mut self.pipe
            && let Ok(1..) = pipe.read_buf(&mut bytes).await
        {
            return bytes;
        }
        self.pipe = None;
        std::future::pending().await
    }

    async fn keep_latest(&mut self) {
        loop {
            let bytes = self.read().await;
            self.kept.extend(bytes);
            self.kept.drain(..self.kept.len().saturating_sub(KEPT_BYTES));
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn a_writer_never_stalls_between_cells_and_its_latest_output_is_kept() {
        let (mut writer, reader) = pipe::pipe().unwrap();
        let mut printed = Printed::new(reader, None);
        let streams = printed.take().await;
        printed.read_while_idle(streams);
        writer.write_all(&[&[b'.'; 8 << 20][..], b"last"].concat()).await.unwrap();
        let events = printed.take().await.so_far();
        assert!(matches!(
            &events[..],
            [Event::Stdout(bytes)] if bytes.ends_with(b".last") && bytes.len() <= KEPT_BYTES + MAX_PIPE_BYTES
        ));
    }
}
