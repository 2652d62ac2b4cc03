//! An exact copy of a folder on one machine.

use std::io;
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use super::restore::{Content, Fidelity, Input, fill};
use super::seal::{Output, walk};
use crate::{Entry, Owner, PIECE_BYTES};

const QUEUE_LENGTH: usize = 16;

enum Part {
    Entry(Entry),
    Content(u64, Vec<u8>),
}

impl Output for SyncSender<Part> {
    fn entry(&mut self, entry: Entry) -> io::Result<()> {
        self.send(Part::Entry(entry)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn content(&mut self, at: u64, content: &mut Vec<u8>) -> io::Result<()> {
        let part = Part::Content(at, content.clone());
        content.clear();
        self.send(part).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Input for Receiver<Part> {
    fn next(&mut self, content: Content<'_>) -> io::Result<Option<Entry>> {
        for part in self.iter() {
            match part {
                Part::Entry(entry) => return Ok(Some(entry)),
                Part::Content(at, bytes) => content(at, &bytes)?,
            }
        }
        Ok(None)
    }
}

/// Fills the empty folder `to`. What `usual` owns in `from` will belong to the owner of `to`.
pub fn copy(from: &Path, usual: Owner, to: &Path) -> io::Result<()> {
    let (mut sender, mut receiver) = sync_channel(QUEUE_LENGTH);
    std::thread::scope(|threads| {
        let read = move || walk(from, Some(usual), Vec::with_capacity(PIECE_BYTES), &mut sender);
        let reader = std::thread::Builder::new().spawn_scoped(threads, read)?;
        let filled = fill(to, Fidelity::Exact, &mut receiver).map(drop);
        drop(receiver);
        match reader.join().map_err(|_| io::Error::other("the copy was cut short"))? {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
            _ => filled,
        }
    })
}
