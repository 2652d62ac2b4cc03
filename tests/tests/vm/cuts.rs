//! A connection that is cut never looks like one that ended normally, and frees its connection slot.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::Signal;
use sealroom_tests::{Run, Stack, signal};

use crate::scenarios::each_of;

/// Prints how reading what `localhost:PORT` answers to WORD ends.
const READER: &str = "import socket, sys
with socket.create_connection(('127.0.0.1', int(sys.argv[1]))) as it:
    it.sendall(sys.argv[2].encode())
    try:
        while it.recv(65536): pass
        print('ended')
    except ConnectionResetError:
        print('reset')";
const WRITER: &str = "import socket, sys
for _ in range(110):
    with socket.create_connection(('127.0.0.1', int(sys.argv[1])), timeout=60) as it:
        try:
            while True: it.sendall(b'h' * 65536)
        except (ConnectionResetError, BrokenPipeError): pass";

/// A server that resets a connection whose first byte is `r`, and closes any other.
fn upstream() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let mut word = [0];
            drop(socket.read_exact(&mut word).and_then(|()| socket.write_all(b"part")));
            match &word {
                b"r" => rustix::net::sockopt::set_socket_linger(&socket, Some(Default::default()))
                    .unwrap(),
                _ => drop(socket.shutdown(std::net::Shutdown::Write)),
            }
        }
    });
    port
}

fn python(stack: &Stack, id: &str, script: &str, word: &str) -> String {
    let port = std::fs::read_to_string(stack.path("port")).unwrap();
    stack.sandbox("exec", id, &["--", "python3", "-c", script, &port, word]).ok()
}

#[test]
fn tunnels_and_forwards_tell_a_cut_from_an_end() {
    let stack = Stack::up();
    let port = upstream().to_string();
    std::fs::write(stack.path("port"), &port).unwrap();
    stack
        .run(&["workload", "create", "work", "--allow-egress", &format!("tcp://127.0.0.1:{port}")])
        .ok();
    let id = &stack.create("work").ok();
    let server =
        stack.start(&["sandbox", "exec", id, "--", "python3", "-c", include_str!("echo.py")]);
    server.await_output();
    each_of(scenarios![
        a_cut_tunnel_is_a_reset(&stack, id),
        writers_that_are_hung_up_on_free_their_slots(&stack, id),
        a_forward_is_its_users_alone_and_resets_when_it_stops(&stack, id),
    ]);
}

fn a_cut_tunnel_is_a_reset(stack: &Stack, id: &str) {
    assert_eq!(["e", "r"].map(|word| python(stack, id, READER, word)), ["ended", "reset"]);
}

fn writers_that_are_hung_up_on_free_their_slots(stack: &Stack, id: &str) {
    python(stack, id, WRITER, "");
    assert_eq!(python(stack, id, READER, "e"), "ended");
}

fn a_forward_is_its_users_alone_and_resets_when_it_stops(stack: &Stack, id: &str) {
    let mut forward = stack.start(&["sandbox", "forward", id, "8000", "--local", "0"]);
    let address = forward.first_line();
    let curl = |user| {
        let mut curl = Command::new("curl");
        Run::start(
            curl.uid(user).args(["-q", "--noproxy", "*", "-sS", &format!("http://{address}/")]),
            b"",
        )
        .finish()
    };
    let own = rustix::process::geteuid();
    curl(own.as_raw()).ok();
    if own.is_root() {
        curl(65534).fails("curl: (");
        forward.await_text("another user's");
    }
    let mut open = TcpStream::connect(&address).unwrap();
    open.write_all(b"GET / HTTP/1.1\r\n").unwrap();
    curl(own.as_raw()).ok();
    signal(forward.pid(), Signal::TERM);
    assert_eq!(open.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
}
