//! The greeting and the simulator's port, byte for byte.
#![cfg(test)]

use std::io::{self, Cursor, ErrorKind};

use proptest::prelude::*;
use proptest::sample::Index;
use sealroom_channel::simulator::{self, Answer};
use sealroom_channel::{MAX_LAUNCH_DOCUMENT_BYTES, greet_guest, greet_host};

const GREETING: &[u8] = b"sealroom-chan/1\n0123456789abcdef";
const ID: &[u8; 16] = b"0123456789abcdef";
const MAX_DOCUMENT: usize = MAX_LAUNCH_DOCUMENT_BYTES as usize;
const MAX_PART: usize = 16 << 10;

/// What one half returned, and what it wrote.
type Exchange<T> = (io::Result<T>, Vec<u8>);

fn framed(bytes: &[u8]) -> Vec<u8> {
    [&u16::try_from(bytes.len()).unwrap().to_be_bytes(), bytes].concat()
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

fn guest_reads(bytes: &[u8]) -> Exchange<Vec<u8>> {
    let mut port = tokio::io::join(bytes, Vec::new());
    (block_on(greet_host(&mut port, ID)), port.into_inner().1)
}

fn host_reads(bytes: &[u8], document: &[u8]) -> Exchange<[u8; 16]> {
    let mut port = tokio::io::join(bytes, Vec::new());
    (block_on(greet_guest(&mut port, document)), port.into_inner().1)
}

/// The request overwrites the padding, and the answer is read from behind it.
fn requester_reads(bytes: &[u8], report_data: &[u8; 64]) -> Exchange<Answer> {
    let mut port = Cursor::new([&[0; 65], bytes].concat());
    (simulator::ask(&mut port, report_data), port.get_ref()[..65].to_vec())
}

fn simulator_reads(bytes: &[u8], table: &[u8]) -> Exchange<()> {
    let mut written = Vec::new();
    let sign =
        |data: &[u8; 64]| Answer { report: data.to_vec(), certificate_table: table.to_vec() };
    (simulator::serve(bytes, &mut written, sign), written)
}

#[track_caller]
fn refused<T>((result, _): Exchange<T>, cause: &str) {
    let error = result.map(drop).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidData);
    assert!(error.to_string().contains(cause), "{error}");
}

#[test]
fn a_launch_document_is_bounded_at_both_ends() {
    let largest = [1; MAX_DOCUMENT];
    assert_eq!(guest_reads(&host_reads(GREETING, &largest).1).0.unwrap(), largest);
    refused(guest_reads(&framed(&[1; MAX_DOCUMENT + 1])), "at most 4096 bytes, found 4097");
    for size in [MAX_DOCUMENT + 1, 1 << 16] {
        refused(host_reads(GREETING, &vec![1; size]), "at most 4096 bytes");
    }
}

#[test]
fn a_wrong_greeting_gets_no_document_and_is_shown_escaped() {
    for (greeting, shown) in [
        (b"sealroom-chan/2\n", r"found sealroom-chan/2\n"),
        (b"\x1b[2Jroom-chan/1\n", r"found \x1b[2J"),
    ] {
        let exchange = host_reads(&[*greeting, *ID].concat(), b"document");
        assert_eq!(exchange.1, b"");
        refused(exchange, shown);
    }
}

#[test]
fn the_simulators_answers_are_bounded_at_both_ends() {
    let request = [1; 65];
    let largest = [2; MAX_PART];
    let answer = requester_reads(&simulator_reads(&request, &largest).1, &[1; 64]).0.unwrap();
    assert_eq!(answer.certificate_table, largest);
    let oversized = [2; MAX_PART + 1];
    let cause = "at most 16384 bytes, found 16385";
    refused(simulator_reads(&request, &oversized), cause);
    for parts in [[&oversized[..], b""], [b"", &oversized]] {
        refused(requester_reads(&parts.map(framed).concat(), &[1; 64]), cause);
    }
}

#[test]
fn the_simulator_signs_only_whole_requests_of_its_version() {
    refused(simulator_reads(&[2; 65], b""), "version 1, found 2");
    let answer = simulator_reads(&[1; 65], b"").1;
    for (length, answers) in [(0, 0), (64, 0), (129, 1), (130, 2)] {
        let (result, written) = simulator_reads(&vec![1; length], b"");
        result.unwrap();
        assert_eq!(written, answer.repeat(answers));
    }
}

proptest! {
    #[test]
    fn the_greeting_carries_any_document_and_fails_if_cut(document: Vec<u8>, cut: Index) {
        let (id, sent) = host_reads(GREETING, &document);
        prop_assert_eq!((&id.unwrap(), &sent), (ID, &framed(&document)));
        let (received, greeting) = guest_reads(&sent);
        prop_assert_eq!((&received.unwrap(), &greeting[..]), (&document, GREETING));
        prop_assert!(guest_reads(&sent[..cut.index(sent.len())]).0.is_err());
        prop_assert!(host_reads(&GREETING[..cut.index(GREETING.len())], &document).0.is_err());
    }

    #[test]
    fn the_simulators_port_carries_any_answer_and_fails_if_cut(data: [u8; 64], table: Vec<u8>, cut: Index) {
        let sent = simulator_reads(&requester_reads(b"", &data).1, &table).1;
        let expected = Answer { report: data.to_vec(), certificate_table: table };
        prop_assert_eq!(requester_reads(&sent, &data).0.unwrap(), expected);
        prop_assert!(requester_reads(&sent[..cut.index(sent.len())], &data).0.is_err());
    }
}
