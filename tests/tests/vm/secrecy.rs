//! The host sees nothing of what a client sends or gets.

use std::fs;

use memchr::memmem;
use sealroom_tests::{Stack, Wrappers, files_under, holds, processes_under};

use crate::released_secret_count;

const MARKER: &str = "marker-7c1f09d2b6a84e35";

#[test]
fn a_marker_appears_nowhere_on_the_host() {
    // QEMU takes the guest's channel to the host as descriptor 3. The program `tap` records both directions.
    let tapped = format!(
        r#"exec '{}' "$DIR/channel" bash -c 'exec "$@" 3<&0 </dev/null' - "$REAL" "$@" <&3 3<&-"#,
        env!("CARGO_BIN_EXE_tap")
    );
    let stack = Stack::up_with(&Wrappers { qemu: Some(&tapped), ..Wrappers::default() });
    stack.workload("work", MARKER);
    let id = stack.create("work").ok();

    // As a secret, an argument, input, a file with its name, and output.
    let sent = stack.path(MARKER);
    let fetched = stack.path("fetched");
    fs::write(&sent, MARKER.repeat(10_000)).unwrap();
    stack.run(&["sandbox", "cp", &sent, &format!("{id}:/workspace")]).ok();
    stack.run(&["sandbox", "cp", &format!("{id}:{MARKER}"), &fetched]).ok();
    assert_eq!(fs::read(fetched).unwrap(), fs::read(sent).unwrap());
    let script = r#"cat /run/secrets/key -; printf %s "$0"; printf %s "$0" >&2"#;
    let outcome =
        stack.pipe(MARKER.as_bytes(), &["sandbox", "exec", &id, "--", "sh", "-c", script, MARKER]);
    assert_eq!(outcome.stderr, MARKER);
    assert_eq!(outcome.ok(), MARKER.repeat(3));
    // As a variable, a terminal's keys, kept output, code, a listing and a port's bytes.
    let listener = format!(
        "import socket; s = socket.create_server(('127.0.0.1', 8000)); print('{MARKER}', flush=True); s.accept()[0].sendall(b'{MARKER}')"
    );
    let number = stack
        .sandbox(
            "exec",
            &id,
            &["--background", "--env", &format!("A={MARKER}"), "--", "python3", "-c", &listener],
        )
        .ok();
    stack.start(&["sandbox", "attach", &id, &number]).await_text(MARKER);
    let mut forwarding = stack.start(&["sandbox", "forward", &id, "8000", "--local", "0"]);
    assert_eq!(
        std::io::read_to_string(std::net::TcpStream::connect(forwarding.first_line()).unwrap())
            .unwrap(),
        MARKER
    );
    assert!(
        stack
            .pipe(
                format!("{MARKER}\n").as_bytes(),
                &["sandbox", "exec", &id, "--tty", "--", "head", "-1"]
            )
            .ok()
            .contains(MARKER)
    );
    for (verb, argument) in
        [("python", format!("'{MARKER}'")), ("ls", ".".to_owned()), ("ps", "--json".to_owned())]
    {
        assert!(stack.sandbox(verb, &id, &[&argument]).ok().contains(MARKER));
    }
    // A careless workload: it crashes under that name, and writes wherever the host might read.
    let careless = r#"cp /bin/sh "/tmp/$0"; "/tmp/$0" -c 'kill -SEGV $$'
        for device in /dev/console /dev/ttyS0 /dev/tty /dev/kmsg /run/devices/*; do (echo "$0" >$device) && echo $device; done; true"#;
    assert_eq!(stack.run(&["sandbox", "exec", &id, "--", "sh", "-c", careless, MARKER]).ok(), "");
    assert_eq!(released_secret_count(&stack), 1);

    let mut seen = files_under(&stack.state());
    seen.extend(["channel.in", "channel.out"].map(|name| stack.folder().join(name)));
    for name in ["hostd.log", "console.log", "verifier.db"] {
        assert!(seen.iter().any(|path| path.ends_with(name)), "{name} is searched");
    }
    for path in seen {
        // The kernel cuts a program's name to 15 bytes.
        assert!(!holds(&path, &MARKER[..15]), "{}", path.display());
    }
    assert!(processes_under(stack.folder()).iter().all(|(_, command)| !command.contains(MARKER)));

    // The tap did see the traffic, and would show plain text: the launch document, which names the workload, is
    // sent in the clear.
    let [inward, outward] =
        ["channel.in", "channel.out"].map(|name| fs::read(stack.path(name)).unwrap());
    assert!(inward.len().min(outward.len()) > 10_000 * MARKER.len());
    assert!(memmem::find(&inward, br#""workload":"work""#).is_some());
}
