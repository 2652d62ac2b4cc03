//! The frames inside TLS: a kind in one byte, a big-endian length in three, and the content.
//!
//! `Nonce` and `Proof` are the control frames of a *renewal*, in which both sides attest again.

use std::io;

pub(super) const MAX_LENGTH: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Data = 0,
    /// No more data follows. Renewals go on.
    End = 1,
    Nonce = 2,
    Proof = 3,
}

pub(super) fn header(kind: Kind, length: usize) -> io::Result<[u8; 4]> {
    let [.., high, middle, low] = length.to_be_bytes();
    check(kind, length).map(|()| [kind as u8, high, middle, low])
}

fn check(kind: Kind, length: usize) -> io::Result<()> {
    let allowed = match kind {
        Kind::Data | Kind::Proof => 1..=MAX_LENGTH,
        Kind::End => 0..=0,
        Kind::Nonce => 32..=32,
    };
    if allowed.contains(&length) {
        Ok(())
    } else {
        Err(violation(format!("a frame of kind {kind:?} and {length} bytes")))
    }
}

fn violation(what: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the protocol does not allow {what}"))
}

/// Parses frame headers and control frames, and keeps each control frame until it is collected.
#[derive(Debug, Default)]
pub(super) struct Parser {
    /// The header, and then the content, of an unfinished frame.
    partial: Vec<u8>,
    control: Option<(Kind, usize)>,
    /// How many of the next bytes are the application's. Its reader counts them down.
    pub(super) data_ahead: usize,
    pub(super) ended: bool,
    pub(super) nonce: Option<Vec<u8>>,
    pub(super) proof: Option<Vec<u8>>,
}

impl Parser {
    /// Returns how many of `bytes` it took. Call it only with no data ahead.
    pub(super) fn feed(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let wanted = self.control.map_or(4, |(_, length)| length);
        let taken = bytes.len().min(wanted - self.partial.len());
        self.partial.extend(&bytes[..taken]);
        if self.partial.len() == wanted {
            match self.control.take() {
                Some((kind, _)) => *self.slot(kind) = Some(std::mem::take(&mut self.partial)),
                None => self.begin_frame()?,
            }
        }
        Ok(taken)
    }

    fn begin_frame(&mut self) -> io::Result<()> {
        let byte = self.partial[0];
        let length = self.partial[1..].iter().fold(0, |sum, it| sum << 8 | usize::from(*it));
        self.partial.clear();
        let kind = [Kind::Data, Kind::End, Kind::Nonce, Kind::Proof]
            .into_iter()
            .find(|kind| *kind as u8 == byte);
        let kind = kind.ok_or_else(|| violation(format_args!("a frame of kind {byte}")))?;
        check(kind, length)?;
        match kind {
            Kind::Data | Kind::End if self.ended => return Err(violation("data after its end")),
            Kind::Data => self.data_ahead = length,
            Kind::End => self.ended = true,
            _ if self.slot(kind).is_some() => return Err(violation("two renewals at once")),
            _ => self.control = Some((kind, length)),
        }
        Ok(())
    }

    pub(super) fn slot(&mut self, kind: Kind) -> &mut Option<Vec<u8>> {
        if kind == Kind::Nonce { &mut self.nonce } else { &mut self.proof }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Returns the data, after feeding `bytes` in pieces of `step`.
    fn parse(parser: &mut Parser, bytes: &[u8], step: usize) -> io::Result<Vec<u8>> {
        let mut data = Vec::new();
        for mut piece in bytes.chunks(step) {
            while !piece.is_empty() {
                let mut taken = parser.data_ahead.min(piece.len());
                data.extend(&piece[..taken]);
                parser.data_ahead -= taken;
                if taken == 0 {
                    taken = parser.feed(piece)?;
                }
                piece = &piece[taken..];
            }
        }
        Ok(data)
    }

    #[test]
    fn the_published_vectors_hold() {
        assert_eq!(header(Kind::Data, 2).unwrap(), [0, 0, 0, 2]);
        assert_eq!(header(Kind::Data, MAX_LENGTH).unwrap(), [0, 1, 0, 0]);
        assert_eq!(header(Kind::End, 0).unwrap(), [1, 0, 0, 0]);
        assert_eq!(header(Kind::Nonce, 32).unwrap(), [2, 0, 0, 0x20]);
    }

    #[test]
    fn a_wrong_frame_is_refused_at_its_header() {
        for (bytes, cause) in [
            (&[9, 0, 0, 1][..], "kind 9"),
            (&[0, 0, 0, 0], "Data and 0 bytes"),
            (&[3, 1, 0, 1], "Proof and 65537 bytes"),
            (&[2, 0, 0, 31], "Nonce and 31 bytes"),
            (&[1, 0, 0, 1], "End and 1 bytes"),
            (&[1, 0, 0, 0, 0, 0, 0, 1], "after its end"),
            (&[3, 0, 0, 1, 7, 3, 0, 0, 1], "two renewals"),
        ] {
            let error = parse(&mut Parser::default(), bytes, 3).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }

    proptest! {
        #[test]
        fn frames_survive_any_cutting(parts in prop::array::uniform3(prop::collection::vec(any::<u8>(), 1..300)), step in 1..40_usize) {
            let kinds = [Kind::Data, Kind::Proof, Kind::Data];
            let frames = kinds.into_iter().zip(&parts).map(|(kind, it)| [&header(kind, it.len()).unwrap()[..], it].concat());
            let mut parser = Parser::default();
            let data = parse(&mut parser, &frames.collect::<Vec<_>>().concat(), step).unwrap();
            prop_assert_eq!(data, [&parts[0][..], &parts[2]].concat());
            prop_assert_eq!(parser.proof.as_ref(), Some(&parts[1]));
        }

        #[test]
        fn any_bytes_are_held_within_the_limit(bytes in prop::collection::vec(0..4_u8, 0..64), step in 1..9_usize) {
            let mut parser = Parser::default();
            drop(parse(&mut parser, &bytes, step));
            prop_assert!(parser.data_ahead.max(parser.control.map_or(0, |it| it.1)) <= MAX_LENGTH);
        }
    }
}
