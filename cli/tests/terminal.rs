//! Colour and advice.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

use std::process::Command;

use sealroom_tests::Run;

/// What `sealroom` shows on a terminal.
fn on_terminal(variable: (&str, &str)) -> String {
    let mut script = Command::new("script");
    script
        .env_clear()
        .env("TERM", "xterm")
        .env("PROGRAM", env!("CARGO_BIN_EXE_sealroom"))
        .envs([variable]);
    script.args(["--quiet", "--command", "\"$PROGRAM\" inspect absent", "/dev/null"]);
    String::from_utf8(Run::start(&mut script, b"").finish().stdout).unwrap()
}

#[test]
fn colour_is_for_terminals_that_want_it() {
    assert!(on_terminal(("NO_COLOR", "")).contains("\x1b[31merror:"));
    for plain in [("NO_COLOR", "1"), ("TERM", "dumb")] {
        assert!(on_terminal(plain).starts_with("error: absent"));
    }
    let mut piped = Command::new(env!("CARGO_BIN_EXE_sealroom"));
    assert!(
        Run::start(piped.env_clear().args(["inspect", "absent"]), b"")
            .finish()
            .stderr
            .starts_with("error: absent")
    );
}

#[test]
fn a_program_without_its_parts_says_how_to_get_them() {
    let folder = tempfile::tempdir().unwrap();
    let mut alone = Command::new("sh");
    alone.args([
        "-c",
        "cp \"$0\" sealroom && ./sealroom dev up --state stack",
        env!("CARGO_BIN_EXE_sealroom"),
    ]);
    Run::start(alone.current_dir(folder.path()), b"").finish().fails("make install");
}
