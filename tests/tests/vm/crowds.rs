//! Unauthenticated connections that send nothing, or very little, keep no client out.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sealroom_tests::{Stack, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;

const CROWD: usize = 1000;
const PAUSE: Duration = Duration::from_secs(1);
/// The start of a TLS record of 16 KiB.
const OPENING: [u8; 5] = [22, 3, 1, 0x40, 0];

/// Holds a connection open until the server closes it.
async fn hold_connection(
    listener: SocketAddr,
    sends_slowly: bool,
    connections: &AtomicUsize,
) -> io::Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 2], 0).into())?;
    let mut stream = socket.connect(listener).await?;
    connections.fetch_add(1, Ordering::Relaxed);
    for byte in OPENING.into_iter().chain(std::iter::repeat(1)) {
        if sends_slowly {
            stream.write_u8(byte).await?;
        }
        if tokio::time::timeout(PAUSE, stream.read_u8()).await.is_ok() {
            break;
        }
    }
    Ok(())
}

#[test]
fn a_thousand_unauthenticated_connections_at_each_listener_keep_no_client_out() {
    let stack = Stack::up();
    stack.workload("work", "value");
    // After the daemons have started, so that they have the usual limit.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let hostd = stack.hostd_addresses()["address"].as_str().unwrap().to_owned();
    let runtime = tokio::runtime::Runtime::new().unwrap();

    for listener in [stack.verifier_address("clients"), stack.verifier_address("guests"), hostd] {
        let listener = listener.parse().unwrap();
        let connections = Arc::new(AtomicUsize::new(0));
        for number in 0..CROWD {
            let connections = Arc::clone(&connections);
            runtime.spawn(async move {
                loop {
                    drop(hold_connection(listener, number % 2 == 0, &connections).await);
                    tokio::time::sleep(PAUSE).await;
                }
            });
        }
        eventually("the crowd is there", || {
            (connections.load(Ordering::Relaxed) >= CROWD).then_some(())
        });
    }
    let secret = stack.run(&["run", "--workload", "work", "--", "cat", "/run/secrets/key"]).ok();
    assert_eq!(secret, "value");
}
