//! The tests in `sdk/python/tests`, against the installed wheel.

use std::process::Command;

use sealroom_tests::{Run, Stack, built, repository};

fn pytest(files: &[&str]) {
    let stack = Stack::up();
    stack.workload("work", "value");
    let mut pytest = Command::new(built("python/bin/pytest"));
    pytest
        .current_dir(repository("sdk/python/tests"))
        .args(["-q", "-p", "no:cacheprovider", "--tb=short"])
        .args(files);
    pytest
        .env("SEALROOM_CONFIG", stack.state().join("client.toml"))
        .env("PYTHONDONTWRITEBYTECODE", "1");
    let outcome =
        Run::start(pytest.arg("--basetemp").arg(stack.path("pytest")), b"").slow().finish();
    assert_eq!(
        outcome.code,
        Some(0),
        "{}{}",
        String::from_utf8_lossy(&outcome.stdout),
        outcome.stderr
    );
}

#[test]
fn python_drives_sandboxes_jobs_and_peers() {
    pytest(&["test_sandbox.py", "test_evidence.py", "test_threads.py"]);
}

#[test]
fn the_official_mcp_package_is_client_and_server() {
    pytest(&["test_mcp.py", "test_code_mode.py"]);
}
