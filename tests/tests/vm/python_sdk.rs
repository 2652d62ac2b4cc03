//! The tests in `sdk/python/tests`, against the installed wheel, and those in `tests/cells`.

use std::process::Command;

use sealroom_tests::{Run, Stack, built, repository};

const OPTIONS: [&str; 4] = ["-q", "-p", "no:cacheprovider", "--tb=short"];

fn pytest(files: &[&str]) {
    let stack = Stack::up();
    stack.workload("work", "value");
    let mut pytest = Command::new(built("python/bin/pytest"));
    pytest.current_dir(repository("sdk/python/tests")).args(OPTIONS).args(files);
    pytest
        .env("SEALROOM_CONFIG", stack.state().join("client.toml"))
        .env("PYTHONDONTWRITEBYTECODE", "1");
    passes(pytest.arg("--basetemp").arg(stack.path("pytest")));
}

fn passes(pytest: &mut Command) {
    let outcome = Run::start(pytest, b"").slow().finish();
    assert_eq!(
        outcome.code,
        Some(0),
        "{}{}",
        String::from_utf8_lossy(&outcome.stdout),
        outcome.stderr
    );
}

#[test]
fn the_guests_interpreters_run_cells() {
    let mut pytest = Command::new(built("python/bin/pytest"));
    pytest.args(OPTIONS).arg(repository("tests/cells"));
    passes(pytest.env("PYTHONDONTWRITEBYTECODE", "1"));
}

#[test]
fn python_drives_sandboxes_jobs_and_peers() {
    pytest(&["test_sandbox.py", "test_evidence.py", "test_threads.py"]);
}

#[test]
fn the_official_mcp_package_is_client_and_server() {
    pytest(&["test_mcp.py", "test_code_mode.py"]);
}
