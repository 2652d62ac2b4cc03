//! Boots do not hang on a busy machine.

use std::sync::Arc;
use std::thread;

use sealroom_tests::{Stack, in_ci_or_soak};

#[test]
fn every_boot_succeeds_while_all_cores_are_busy() {
    // The spinners slow each boot down several times.
    let stack = Stack::up().slow();
    stack.workload("work", "value");
    // The spinners stop when this is dropped, by a failure too.
    let running = Arc::new(());
    for _ in 0..thread::available_parallelism().unwrap().get() {
        let running = Arc::downgrade(&running);
        thread::spawn(move || while running.strong_count() > 0 {});
    }
    let boots = in_ci_or_soak(2, 30);
    for boot in 0..boots {
        let cpus = ["1", "2"][boot % 2];
        let script = "cat /run/secrets/key; nproc";
        let output = stack
            .run(&["run", "--workload", "work", "--cpus", cpus, "--", "sh", "-c", script])
            .ok();
        assert_eq!(output, format!("value{cpus}"), "boot {boot}");
    }
    assert_eq!(crate::released_secret_count(&stack), boots);
}
