//! The socket between the attester and an interpreter.
//!
//! The attester sends fields: a word, a space, a decimal length, a line feed and that many bytes.
//! `keep` and `once` hold `NAME=VALUE`, for good or for one cell, and `code` runs a cell.
//! An interpreter that preloads modules first gets its cell as `take`, which it answers with `.`, or by exiting.
//!
//! The interpreter sends frames: one letter, a length of 32 bits, and that many bytes. `b` begins
//! the cell. `f` is one format of a result, which `d` (displayed) or `v` (the value) completes.
//! `.` ends the cell, with its error in JSON.
//!
//! The workload can write anything here, so each result is bounded before it is read.

use std::collections::BTreeMap;
use std::io;

use sealroom_proto::v1::run_code_response::Event;
use sealroom_proto::v1::{CodeEnd, CodeError, CodeResult};
use tokio::io::{AsyncRead, AsyncReadExt};

const MAX_RESULT_BYTES: usize = 3 << 20;
const MAX_FORMATS: usize = 16;

pub(super) fn cell(
    kept: &BTreeMap<String, String>,
    once: &BTreeMap<String, String>,
    code: &str,
) -> String {
    variables(kept, once) + &field("code", code)
}

pub(super) fn take(
    kept: &BTreeMap<String, String>,
    once: &BTreeMap<String, String>,
    code: &str,
) -> String {
    variables(kept, once) + &field("take", code)
}

fn variables(kept: &BTreeMap<String, String>, once: &BTreeMap<String, String>) -> String {
    let fields = [("keep", kept), ("once", once)].into_iter().flat_map(|(kind, variables)| {
        variables.iter().map(move |(name, value)| field(kind, &format!("{name}={value}")))
    });
    fields.collect()
}

fn field(kind: &str, text: &str) -> String {
    format!("{kind} {}\n{text}", text.len())
}

/// `None` when the code begins to run.
pub(super) async fn next(frames: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<Event>> {
    let mut formats = BTreeMap::new();
    let mut bytes_left = MAX_RESULT_BYTES;
    let invalid = || io::Error::from(io::ErrorKind::InvalidData);
    for _ in 0..=MAX_FORMATS {
        let kind = frames.read_u8().await?;
        let length = frames.read_u32().await? as usize;
        bytes_left = bytes_left.checked_sub(length).ok_or_else(invalid)?;
        let mut bytes = vec![0; length];
        frames.read_exact(&mut bytes).await?;
        return Ok(Some(match kind {
            b'b' => return Ok(None),
            b'f' => {
                let line = bytes.iter().position(|byte| *byte == b'\n').ok_or_else(invalid)?;
                let media_type = String::from_utf8(bytes.drain(..=line).take(line).collect());
                formats.insert(media_type.map_err(|_| invalid())?, bytes);
                continue;
            }
            b'd' | b'v' => Event::Result(CodeResult { formats, is_value: kind == b'v' }),
            b'.' => {
                let error: Option<[String; 3]> = serde_json::from_slice(&bytes)?;
                Event::End(CodeEnd {
                    error: error.map(|[name, value, traceback]| CodeError {
                        name,
                        value,
                        traceback,
                    }),
                    ..CodeEnd::default()
                })
            }
            _ => break,
        }));
    }
    Err(invalid())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[tokio::main(flavor = "current_thread")]
    async fn read(frames: &[(u8, Vec<u8>)]) -> io::Result<Option<Event>> {
        let frame = |(kind, bytes): &(u8, Vec<u8>)| {
            [&[*kind][..], &u32::try_from(bytes.len()).unwrap().to_be_bytes(), bytes].concat()
        };
        next(&mut &frames.iter().flat_map(frame).collect::<Vec<_>>()[..]).await
    }

    #[test]
    fn a_result_is_bounded_in_size_and_parts() {
        let result = |parts, size| {
            [vec![(b'f', vec![b'\n'; size]); parts], vec![(b'v', Vec::new())]].concat()
        };
        assert_eq!(
            [(16, 1), (17, 1), (3, 1 << 20), (4, 1 << 20)]
                .map(|(parts, size)| read(&result(parts, size)).is_ok()),
            [true, false, true, false]
        );
    }

    proptest! {
        #[test]
        fn any_frames_are_read_or_refused(frames in prop::collection::vec((prop::sample::select(&b"bfdv.x"[..]), "[\n\\[\\]\",nul]{0,9}".prop_map(String::into_bytes)), 0..4)) {
            if let Ok(Some(Event::Result(result))) = read(&frames) {
                let last = if result.is_value { b'v' } else { b'd' };
                prop_assert!(frames.iter().any(|(kind, _)| *kind == last));
            }
        }
    }
}
