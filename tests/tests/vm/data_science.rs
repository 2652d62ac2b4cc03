//! The data-science image, whose wheels have native code and commands of their own.

use sealroom_tests::{Stack, built};

use crate::scenarios::each_of;

#[test]
fn pandas_runs_in_a_sandbox() {
    // The image is large, and an emulated guest imports pandas slowly.
    let stack = Stack::up().slow();
    let image = built("images/data-science");
    stack.run(&["workload", "create", "work", "--image", image.to_str().unwrap()]).ok();
    let id = stack.create("work").ok();
    each_of(scenarios![
        wheels_and_their_commands_work(&stack, &id),
        crate::python::a_context_keeps_its_state(&stack, &id),
    ]);
}

fn wheels_and_their_commands_work(stack: &Stack, id: &str) {
    let sum = "python3 -c 'import pandas, scipy; print(pandas.Series([20, 22]).sum())'";
    assert_eq!(stack.sh(id, sum).ok(), "42");
    assert!(stack.sh(id, "numpy-config --cflags").ok().starts_with("-I/usr/local/lib/python3"));
}
