//! A relay on loopback that makes a server seem far away.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

/// The address of a relay to `server` that adds `round_trip`, and does not limit the bandwidth.
pub(crate) fn relay(server: String, round_trip: Duration) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    spawn(move || {
        for near in listener.incoming() {
            let (near, far) = (near.unwrap(), TcpStream::connect(&server).unwrap());
            delay(near.try_clone().unwrap(), far.try_clone().unwrap(), round_trip / 2);
            delay(far, near, round_trip / 2);
        }
    });
    address
}

fn delay(mut from: TcpStream, mut to: TcpStream, time: Duration) {
    to.set_nodelay(true).unwrap();
    let (sender, in_flight) = mpsc::channel();
    spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + time, buffer[..count].to_vec())).is_ok()
        {}
    });
    spawn(move || {
        for (due, bytes) in in_flight {
            sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&bytes).is_err() {
                break;
            }
        }
        drop(to.shutdown(Shutdown::Write));
    });
}
