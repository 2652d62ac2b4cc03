//! Long connections, on a clock that the tests advance.
//!
//! A *renewal* is a round in which both sides attest again. `Domain::both` is a policy that
//! requires both evidence and a credential.

use std::io::ErrorKind;
use std::time::Duration;

use sealroom_handshake::{Protocol, Rejection, UnverifiedProof};
use sealroom_peer::{Stream, Target};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::time::sleep;

use crate::scene::{Domain, Vm};

const MINUTE: Duration = Duration::from_secs(60);

/// Only the callee asks for a renewal each minute. The wire holds less than one proof.
async fn pair(domain: &Domain) -> ([Vm; 2], [Stream<DuplexStream>; 2]) {
    let vms = [1, 2].map(|number| domain.vm("job", number));
    let (near, far) = duplex(1000);
    let [client, server] = vms.each_ref().map(|vm| vm.endpoint(domain.both("job")));
    let server = server.renewing_every(MINUTE);
    (
        vms,
        tokio::try_join!(client.connect(near, Target::AnyAllowed), server.accept(far))
            .unwrap()
            .into(),
    )
}

fn reports(vms: &[Vm; 2]) -> [usize; 2] {
    vms.each_ref().map(|vm| vm.chip.lock().unwrap().reports)
}

#[tokio::test(start_paused = true)]
async fn an_idle_or_half_closed_connection_attests_again_by_itself() {
    let (vms, [mut caller, mut callee]) = pair(&Domain::new(true)).await;
    sleep(MINUTE * 7 / 2).await;
    assert_eq!(reports(&vms), [4, 4]);
    caller.shutdown().await.unwrap();
    assert_eq!(caller.write_u8(1).await.unwrap_err().kind(), ErrorKind::BrokenPipe);
    sleep(MINUTE * 3).await;
    assert_eq!(reports(&vms), [7, 7]);
    assert_eq!(callee.read(&mut [0]).await.unwrap(), 0);
    callee.write_u8(7).await.unwrap();
    assert_eq!(caller.read_u8().await.unwrap(), 7);
}

#[tokio::test(start_paused = true)]
async fn data_passes_whole_in_both_directions_among_renewals() {
    let (vms, streams) = pair(&Domain::new(true)).await;
    let sent: Vec<u8> = (0..400_000_u32).flat_map(u32::to_le_bytes).collect();
    let tasks = streams.map(|stream| {
        let (mut reader, mut writer) = tokio::io::split(stream);
        let sent = sent.clone();
        let writing = tokio::spawn(async move {
            for piece in sent.chunks(100_001) {
                writer.write_all(piece).await.unwrap();
            }
            writer.shutdown().await.map(|()| writer).unwrap()
        });
        let reading = tokio::spawn(async move {
            let mut received = Vec::<u8>::new();
            let mut buffer = [0; 777];
            while let count @ 1.. = reader.read(&mut buffer).await.unwrap() {
                received.extend(&buffer[..count]);
                sleep(Duration::from_millis(200)).await;
            }
            (received, reader)
        });
        (writing, reading)
    });
    let mut kept = Vec::new();
    for (writing, reading) in tasks {
        let (writer, (received, reader)) = tokio::try_join!(writing, reading).unwrap();
        assert!(received == sent);
        kept.push((reader, writer));
    }
    assert!(reports(&vms)[0] > 3, "{:?}", reports(&vms));
}

#[tokio::test(start_paused = true)]
async fn a_revoked_or_changed_peer_is_cut_off_at_the_next_renewal() {
    type Change = fn(&Domain, &Vm);
    let changes: [(Change, &str); 2] = [
        (|domain, _| domain.revoke(&[1]), "revoked"),
        (|_, vm| vm.chip.lock().unwrap().guest.measurement = [9; 48], "measurement"),
    ];
    for (change, cause) in changes {
        let domain = Domain::new(true);
        let (vms, [mut caller, mut callee]) = pair(&domain).await;
        change(&domain, &vms[0]);
        for error in [callee.read_u8().await.unwrap_err(), callee.write_u8(1).await.unwrap_err()] {
            assert!(
                error.kind() == ErrorKind::PermissionDenied && error.to_string().contains(cause),
                "{error}"
            );
        }
        assert_eq!(caller.read_u8().await.unwrap_err().kind(), ErrorKind::UnexpectedEof);
    }
}

#[tokio::test(start_paused = true)]
async fn a_renewal_must_be_of_the_same_vm() {
    let domain = Domain::new(true);
    let (near, far) = duplex(1 << 16);
    let [by_evidence, ..] = domain.policies("job");
    let caller = domain.vm("job", 1);
    let client = caller.endpoint(by_evidence.clone());
    let server = domain.vm("job", 2).endpoint(by_evidence);
    let (_caller, mut callee) =
        tokio::try_join!(client.connect(near, Target::AnyAllowed), server.accept(far)).unwrap();
    caller.chip.lock().unwrap().guest.report_id = [9; 32];
    assert!(callee.read_u8().await.unwrap_err().to_string().contains("sandbox_id"));
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_sends_data_but_no_new_proof_is_cut_off() {
    for replays in [false, true] {
        let domain = Domain::new(true);
        let (near, far) = duplex(1 << 20);
        let caller = domain.vm("job", 1);
        let server = domain.vm("job", 2).endpoint(domain.both("job"));
        let anyone = async |peer: UnverifiedProof| Ok::<_, Rejection<String>>(peer.binding());
        let (opened, callee) = tokio::join!(
            Protocol::Peer.initiate(near, &*caller.identity, anyone),
            server.accept(far)
        );
        let (mut raw, binding) = opened.unwrap();
        let mut callee = callee.unwrap();
        if replays {
            // A sound proof, but made ahead of the callee's nonce.
            let renewal = binding.renew().unwrap();
            raw.write_all(&[&[2, 0, 0, 32][..], renewal.nonce()].concat()).await.unwrap();
            let proof =
                sealroom_handshake::Prover::prove(&*caller.identity, renewal.challenges([0; 32]).0)
                    .await
                    .unwrap()
                    .to_bytes();
            raw.write_u32(3 << 24 | u32::try_from(proof.len()).unwrap()).await.unwrap();
            raw.write_all(&proof).await.unwrap();
        }
        tokio::spawn(async move {
            while raw.write_all(&[0, 0, 0, 1, 7]).await.is_ok() {
                sleep(Duration::from_secs(1)).await;
            }
        });
        let mut seen = Vec::new();
        let error = callee.read_to_end(&mut seen).await.unwrap_err().to_string();
        let (cause, seconds) = if replays { ("report_data", 5) } else { ("late", 35) };
        assert!(
            error.contains(cause) && seen.len().abs_diff(seconds) <= 1,
            "{error} after {} s",
            seen.len()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_side_that_has_ended_and_gone_still_takes_a_slow_readers_nonce() {
    let domain = Domain::new(true);
    let (near, far) = duplex(1 << 16);
    let caller = domain.vm("job", 1);
    let server = domain.vm("job", 2).endpoint(domain.both("job"));
    let anyone = async |_| Ok::<_, Rejection<String>>(());
    let (opened, callee) =
        tokio::join!(Protocol::Peer.initiate(near, &*caller.identity, anyone), server.accept(far));
    callee.unwrap().shutdown().await.unwrap();
    let mut raw = opened.unwrap().0;
    for (pause, is_open) in [(MINUTE / 2, true), (MINUTE, false)] {
        sleep(pause).await;
        assert_eq!(raw.write_all(&[2, 0, 0, 32]).await.and(raw.flush().await).is_ok(), is_open);
    }
}
