//! Background commands, terminals and ports. `commands.rs` runs these scenarios in its sandbox.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use sealroom_sdk::{Command, Output, Process, Sandbox};
use sealroom_tests::{Stack, eventually};

async fn connect(stack: &Stack, id: &str) -> Sandbox {
    crate::client(stack).connect(id.parse().unwrap()).await.unwrap()
}

async fn read_until(process: &mut Process, wanted: &str) {
    let mut text = String::new();
    while !text.contains(wanted) {
        let Output::Stdout(bytes) = process.next().await.unwrap() else {
            unreachable!("no {wanted:?} in {text:?}")
        };
        text += &String::from_utf8_lossy(&bytes);
    }
}

#[tokio::main]
pub(crate) async fn background_commands_are_found_again(stack: &Stack, id: &str) {
    let script = r#"trap 'exit 9' USR1; echo "$WORD in $PWD"; read line; echo "got $line"; cat; echo closed; while :; do sleep 0.1; done"#;
    let number = stack
        .sandbox(
            "exec",
            id,
            &["--background", "--env", "WORD=a=b", "--dir", "/tmp", "--", "sh", "-c", script],
        )
        .ok();
    assert!(stack.sandbox("ps", id, &[]).ok().contains("background  sh -c trap"));

    let sandbox = connect(stack, id).await;
    let command = number.parse().unwrap();
    let mut first = sandbox.attach(command, 0).await.unwrap();
    read_until(&mut first, "a=b in /tmp\n").await;
    let mut second = sandbox.attach(command, first.offset()).await.unwrap();
    assert!(first.next().await.unwrap_err().to_string().contains("another call follows"));
    sandbox.send_input(command, b"it\n").await.unwrap();
    assert_eq!(second.next().await.unwrap(), Output::Stdout("got it\n".into()));
    sandbox.close_input(command).await.unwrap();
    read_until(&mut second, "closed").await;

    stack.sandbox("signal", id, &[&number, "77"]).fails("from 1 to 31");
    stack.sandbox("signal", id, &[&number, "sigusr1"]).ok();
    let ended = stack.sandbox("attach", id, &[&number]);
    assert_eq!((ended.code, &ended.stdout[..]), (Some(9), &b"a=b in /tmp\ngot it\nclosed\n"[..]));
    assert_eq!(stack.sandbox("ps", id, &["--json"]).json()[0]["exit"]["code"], 9);
    stack.sandbox("attach", id, &["999"]).fails("there is no command 999");
    stack.sandbox("exec", id, &["--dir", "absent", "--", "true"]).fails("cannot enter");

    // Nobody reads this one, so only the end of its output is kept.
    let number = stack.sandbox("exec", id, &["--background", "--", "seq", "200000"]).ok();
    eventually("it ends", || stack.sandbox("ps", id, &[]).ok().contains("exited 0").then_some(()));
    let kept = stack.sandbox("attach", id, &[&number]);
    assert!(
        kept.stderr.contains("were not kept")
            && kept.stdout.ends_with(b"\n200000\n")
            && kept.stdout.len() <= 128 << 10
    );
}

#[tokio::main]
pub(crate) async fn terminals_have_a_size_and_keys(stack: &Stack, id: &str) {
    let sandbox = connect(stack, id).await;
    let script = Command::shell("stty size; read key; stty size; exec sed s/^/got-/");
    let mut process = sandbox.start(&script.terminal(30, 100)).await.unwrap();
    read_until(&mut process, "30 100").await;
    sandbox.resize(process.id(), 40, 120).await.unwrap();
    sandbox.send_input(process.id(), b"\r").await.unwrap();
    read_until(&mut process, "40 120").await;
    // A shell drops an interrupt that its child outlived, so wait until the shell is gone.
    sandbox.send_input(process.id(), b"it\r").await.unwrap();
    read_until(&mut process, "got-it").await;
    sandbox.send_input(process.id(), b"\x03").await.unwrap();
    assert_eq!(
        process.relay(tokio::io::empty(), tokio::io::sink(), tokio::io::sink()).await.unwrap().code,
        130
    );

    // The command line, itself on a terminal, which it must leave as it was.
    let driver = r#"
import os, pty, subprocess, sys, termios
ours, theirs = pty.openpty()
termios.tcsetwinsize(theirs, (33, 77))
before, seen = termios.tcgetattr(theirs), b""
shell = subprocess.Popen(sys.argv[1:], stdin=theirs, stdout=theirs)
for wanted, keys in (b"$ ", b"stty size\r"), (b"33 77", b"exit 5\r"):
    while wanted not in seen:
        seen += os.read(ours, 4096)
    os.write(ours, keys)
print(shell.wait(), termios.tcgetattr(theirs) == before)
"#;
    let mut python = std::process::Command::new("python3");
    python.args(["-c", driver]).arg(sealroom_tests::built("sealroom")).args([
        "--config",
        &stack.path("state/client.toml"),
        "sandbox",
        "shell",
        id,
    ]);
    assert_eq!(sealroom_tests::Run::start(&mut python, b"").finish().ok(), "5 True");
}

#[tokio::main]
pub(crate) async fn a_slow_reader_holds_up_only_its_writer(stack: &Stack, id: &str) {
    let sandbox = connect(stack, id).await;
    let mut unread = sandbox
        .start(&Command::shell("head -c 16000000 /dev/zero; touch /tmp/written"))
        .await
        .unwrap();
    let quick = Command::shell("head -c 4000000 /dev/zero; test ! -e /tmp/written");
    assert_eq!(
        sandbox
            .exec(&quick, tokio::io::empty(), tokio::io::sink(), tokio::io::sink())
            .await
            .unwrap()
            .code,
        0
    );
    assert_eq!(stack.sh(id, "echo elsewhere").ok(), "elsewhere");
    while !matches!(unread.next().await.unwrap(), Output::Exit(_)) {}
    assert_eq!(unread.offset(), 16_000_000);
    let usage = sandbox.usage().await.unwrap();
    assert!(usage.attester_bytes <= 24 << 20 && usage.cpu_millis > 0, "{usage:?}");
}

pub(crate) fn ports_are_forwarded(stack: &Stack, id: &str) {
    // It answers only after the client has closed its own direction.
    let server = "import socket; s = socket.create_server(('127.0.0.1', 8000)); print('up', flush=True); c = s.accept()[0]; c.sendall(c.makefile('rb').read()[::-1])";
    let serving = stack.start(&["sandbox", "exec", id, "--", "python3", "-c", server]);
    let mut forwarding = stack.start(&["sandbox", "forward", id, "8000", "--local", "0"]);
    serving.await_output();
    let address = forwarding.first_line();
    let sent = (0..=250).cycle().take(3 << 20).collect::<Vec<u8>>();
    let mut socket = TcpStream::connect(&address).unwrap();
    let mut answer = Vec::new();
    socket.write_all(&sent).and_then(|()| socket.shutdown(Shutdown::Write)).unwrap();
    socket.read_to_end(&mut answer).unwrap();
    assert!(answer.iter().rev().eq(&sent));
    serving.finish().ok();
    assert_eq!(
        TcpStream::connect(&address).and_then(std::io::read_to_string).unwrap_err().kind(),
        std::io::ErrorKind::ConnectionReset
    );
    forwarding.await_text("nothing listens on port 8000");
}
