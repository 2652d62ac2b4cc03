//! Where the messages of a binary stream end, according to their headers.

pub(crate) struct Boundaries {
    /// The length of what follows a header, once that is whole.
    length: fn(&[u8]) -> Option<u64>,
    header: Vec<u8>,
    left: u64,
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

impl Boundaries {
    pub(crate) fn grpc() -> Self {
        Self::new(|header| header.get(1..5).map(big_endian))
    }

    /// RFC 6455, section 5.2. A server's frames have no masking key.
    pub(crate) fn websocket() -> Self {
        Self::new(|header| match header.get(1)? & 0x7f {
            126 => header.get(2..4).map(big_endian),
            127 => header.get(2..10).map(big_endian),
            length => Some(length.into()),
        })
    }

    fn new(length: fn(&[u8]) -> Option<u64>) -> Self {
        Self { length, header: Vec::new(), left: 0 }
    }

    /// Whether a message ends where the stream's next `bytes` do.
    pub(crate) fn ends_after(&mut self, mut bytes: &[u8]) -> bool {
        loop {
            let skipped = usize::try_from(self.left).unwrap_or(usize::MAX).min(bytes.len());
            self.left -= skipped as u64;
            let Some((byte, rest)) = bytes[skipped..].split_first() else {
                return self.left == 0 && self.header.is_empty();
            };
            bytes = rest;
            self.header.push(*byte);
            if let Some(length) = (self.length)(&self.header) {
                self.header.clear();
                self.left = length;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_message_ends_at_its_length_however_it_is_cut(length in 0..300_u16, step in 1..40_usize) {
            let [high, low] = length.to_be_bytes();
            let short = if length < 126 { vec![0x81, low] } else { vec![0x81, 126, high, low] };
            for (mut stream, header) in [
                (Boundaries::grpc(), vec![0, 0, 0, high, low]),
                (Boundaries::websocket(), short),
                (Boundaries::websocket(), vec![0x82, 127, 0, 0, 0, 0, 0, 0, high, low]),
            ] {
                let message = [header, vec![0xff; length.into()]].concat();
                let mut seen = 0;
                for piece in message.repeat(2).chunks(step) {
                    seen += piece.len();
                    prop_assert_eq!(stream.ends_after(piece), seen % message.len() == 0);
                }
            }
        }
    }
}
