//! A buffer of a command's latest output, and the position of its one reader.
//!
//! While there is a reader, nothing is lost and the command waits for it. While there is none, the
//! oldest output is dropped.

use std::collections::VecDeque;

use bytes::Bytes;
use sealroom_proto::v1::ExecExit;
use sealroom_proto::v1::exec_response::Event;

const KEPT_BYTES: usize = 128 << 10;

pub(super) type Kind = fn(Bytes) -> Event;

struct Chunk {
    offset: u64,
    kind: Kind,
    bytes: Bytes,
}

#[derive(Default)]
pub(super) struct Output {
    chunks: VecDeque<Chunk>,
    /// The chunks' bytes and their overhead.
    memory_bytes: usize,
    end: u64,
    /// The offset of the reader's next byte.
    cursor: Option<u64>,
    /// Rises with each new reader, so that the previous one knows that it was replaced.
    pub(super) reader_id: u64,
    pub(super) exit: Option<ExecExit>,
}

impl Chunk {
    fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }

    fn memory_bytes(&self) -> usize {
        self.bytes.len() + size_of::<Self>()
    }
}

impl Output {
    pub(super) fn has_room(&self) -> bool {
        self.memory_bytes <= KEPT_BYTES
    }

    pub(super) fn has_reader(&self) -> bool {
        self.cursor.is_some()
    }

    pub(super) fn has_unread(&self) -> bool {
        self.cursor != Some(self.end) || self.exit.is_some()
    }

    pub(super) fn push(&mut self, kind: Kind, bytes: Bytes) {
        let chunk = Chunk { offset: self.end, kind, bytes };
        self.end = chunk.end();
        self.memory_bytes += chunk.memory_bytes();
        self.chunks.push_back(chunk);
        self.trim();
    }

    /// Replaces the reader. Returns where the new one starts.
    pub(super) fn attach(&mut self, offset: u64) -> u64 {
        self.reader_id += 1;
        *self.cursor.insert(
            offset.clamp(self.chunks.front().map_or(self.end, |first| first.offset), self.end),
        )
    }

    pub(super) fn detach(&mut self) {
        self.cursor = None;
        self.trim();
    }

    /// The reader's next piece, and last the exit.
    pub(super) fn next(&mut self) -> Option<Event> {
        let cursor = self.cursor?;
        let Some(chunk) =
            self.chunks.get(self.chunks.partition_point(|chunk| chunk.end() <= cursor))
        else {
            return self.exit.map(Event::Exit);
        };
        let event = (chunk.kind)(chunk.bytes.slice(usize::try_from(cursor - chunk.offset).ok()?..));
        self.cursor = Some(chunk.end());
        self.trim();
        Some(event)
    }

    fn trim(&mut self) {
        let cursor = self.cursor.unwrap_or(u64::MAX);
        while !self.has_room()
            && let Some(oldest) = self.chunks.pop_front_if(|oldest| oldest.end() <= cursor)
        {
            self.memory_bytes -= oldest.memory_bytes();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_loses_nothing_and_without_one_only_the_end_is_kept() {
        let mut output = Output::default();
        let piece = Bytes::from(vec![7; 50 << 10]);
        output.attach(0);
        (0..3).for_each(|_| output.push(Event::Stdout, piece.clone()));
        assert!(!output.has_room());
        assert!(output.next() == Some(Event::Stdout(piece.clone())) && output.has_room());

        output.detach();
        (0..7).for_each(|_| output.push(Event::Stderr, piece.clone()));
        assert!(output.has_room());
        assert_eq!(
            [0, u64::MAX, (500 << 10) - 1].map(|offset| output.attach(offset)),
            [400 << 10, 500 << 10, (500 << 10) - 1]
        );
        assert_eq!([output.next(), output.next()], [Some(Event::Stderr(piece.slice(..1))), None]);
    }

    #[test]
    fn the_exit_comes_after_all_output_in_its_order() {
        let mut output = Output::default();
        output.attach(0);
        assert!(!output.has_unread());
        output.push(Event::Stdout, "out".into());
        output.push(Event::Stderr, "error".into());
        output.exit = Some(ExecExit::default());
        let expected = [
            Event::Stdout("out".into()),
            Event::Stderr("error".into()),
            Event::Exit(ExecExit::default()),
        ];
        assert_eq!([output.next(), output.next(), output.next()], expected.map(Some));
    }

    #[test]
    fn single_bytes_count_with_their_overhead() {
        let mut output = Output::default();
        (0..KEPT_BYTES).for_each(|_| output.push(Event::Stdout, "a".into()));
        assert!(output.chunks.len() * size_of::<Chunk>() <= KEPT_BYTES);
    }
}
