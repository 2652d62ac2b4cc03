//! Streams over one port. The clock is paused, so a wait that would never end fails at once.
#![cfg(test)]

use std::io::ErrorKind;
use std::time::Duration;

use proptest::prelude::*;
use sealroom_channel::{Incoming, MAX_CLIENT_STREAMS, Opener, Purpose, Side, multiplex};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

const MAX_STREAMS: u32 = 896;

fn run(test: impl Future<Output = ()>) {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let bounded = async { tokio::time::timeout(Duration::from_secs(3600), test).await };
    runtime.unwrap().block_on(bounded).expect("stalled");
}

fn guest_and_host() -> [(Opener, Incoming); 2] {
    let (guest, host) = duplex(4096);
    [multiplex(guest, Side::Guest), multiplex(host, Side::Host)]
}

async fn host_that_reads(bytes: &[u8]) -> (Incoming, DuplexStream) {
    let (mut guest, host) = duplex(1 << 20);
    guest.write_all(bytes).await.unwrap();
    (multiplex(host, Side::Host).1, guest)
}

/// The yamux frame with which a guest opens its stream number `index`.
fn opening(index: u32, data: &[u8]) -> Vec<u8> {
    let id = 2 * index + 1;
    let length = u32::try_from(data.len()).unwrap();
    [&[0, 0, 0, 1], &id.to_be_bytes(), &length.to_be_bytes(), data].concat()
}

#[test]
fn either_side_opens_streams_and_a_stalled_one_blocks_no_other() {
    run(async {
        let [(guest, mut at_guest), (host, mut at_host)] = guest_and_host();
        let mut stalled = host.open(Purpose::Client).await.unwrap();
        let _unread = at_guest.next().await.unwrap();
        // More than a stream's window.
        let bulk: Vec<u8> = (0..=250).cycle().take(1 << 20).collect();
        assert!(
            tokio::time::timeout(Duration::from_secs(1), stalled.write_all(&bulk)).await.is_err()
        );

        for purpose in [Purpose::Ready, Purpose::Verifier, Purpose::Client] {
            let (opener, incoming) = match purpose {
                Purpose::Client => (&host, &mut at_guest),
                _ => (&guest, &mut at_host),
            };
            let mut near = opener.open(purpose).await.unwrap();
            let (label, mut far) = incoming.next().await.unwrap().label().await.unwrap();
            assert_eq!(label, purpose);
            let send = async { near.write_all(&bulk).await.and(near.shutdown().await) };
            let mut received = Vec::new();
            tokio::try_join!(send, far.read_to_end(&mut received)).unwrap();
            assert!(received == bulk);
            // The other direction stays open.
            far.write_u8(9).await.unwrap();
            assert_eq!(near.read_u8().await.unwrap(), 9);
        }
    });
}

#[test]
fn a_full_set_of_clients_stays_apart_and_frees_its_places() {
    run(async {
        let [(_guest, mut at_guest), (host, _at_host)] = guest_and_host();
        for _round in 0..8 {
            let mut streams = Vec::new();
            for index in 0..MAX_CLIENT_STREAMS as u64 {
                let mut near = host.open(Purpose::Client).await.unwrap();
                near.write_u64(index).await.unwrap();
                streams.push((index, near, at_guest.next().await.unwrap()));
            }
            for (index, _near, far) in streams.into_iter().rev() {
                assert_eq!(far.label().await.unwrap().1.read_u64().await.unwrap(), index);
            }
        }
    });
}

#[test]
fn a_stream_needs_a_known_purpose_in_time() {
    run(async {
        let cases: [(&[u8], _); 4] = [
            (&[0], Err(ErrorKind::InvalidData)),
            (&[255], Err(ErrorKind::InvalidData)),
            (&[], Err(ErrorKind::TimedOut)),
            (&[2], Ok(Purpose::Verifier)),
        ];
        let (mut incoming, mut guest) = host_that_reads(b"").await;
        for (index, (data, expected)) in (0..).zip(cases) {
            guest.write_all(&opening(index, data)).await.unwrap();
            let labelled = incoming.next().await.unwrap().label().await;
            assert_eq!(
                labelled.map(|(purpose, _)| purpose).map_err(|error| error.kind()),
                expected
            );
        }
    });
}

#[test]
fn a_stream_past_the_limit_never_arrives() {
    run(async {
        let (mut incoming, mut guest) = host_that_reads(b"").await;
        let mut held = Vec::new();
        for index in 0..=MAX_STREAMS {
            guest.write_all(&opening(index, &[2])).await.unwrap();
            let arrival = tokio::time::timeout(Duration::from_secs(1), incoming.next()).await;
            held.extend(arrival.ok().flatten());
        }
        assert_eq!(held.len(), MAX_STREAMS as usize);
    });
}

#[test]
fn dropping_one_end_closes_both() {
    run(async {
        let [(guest, at_guest), (host, mut at_host)] = guest_and_host();
        let mut stream = host.open(Purpose::Client).await.unwrap();
        drop(at_guest);
        assert!(at_host.next().await.is_none());
        assert!(stream.read_u8().await.is_err());
        for opener in [guest, host] {
            assert_eq!(
                opener.open(Purpose::Ready).await.unwrap_err().kind(),
                ErrorKind::BrokenPipe
            );
        }
    });
}

proptest! {
    #[test]
    fn a_frame_of_another_version_ends_the_channel(version in 1..=u8::MAX, rest: [u8; 11]) {
        run(async {
            let (mut incoming, _guest) = host_that_reads(&[&[version], &rest[..]].concat()).await;
            assert!(incoming.next().await.is_none());
        });
    }
}
