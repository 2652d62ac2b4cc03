//! The demo runs, and its output fits one screen.

use std::process::Command;

use sealroom_tests::{Run, processes_under, repository};

#[test]
fn the_demo_runs_and_cleans_up() {
    let temporary = tempfile::tempdir().unwrap();
    let mut demo = Command::new(repository("scripts/demo.sh"));
    let story = Run::start(demo.env("TMPDIR", temporary.path()), b"").slow().finish().ok();
    for words in ["simulated", "passed", "pseudonym", "refused", "expected", "actual"] {
        assert!(story.contains(words), "{words:?} in:\n{story}");
    }
    assert!(story.lines().count() <= 45, "{story}");
    assert_eq!(processes_under(temporary.path()), []);
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
}
