//! The data-science image, whose wheels have native code and commands of their own.

use sealroom_tests::{Stack, built};

#[test]
fn pandas_runs_in_a_sandbox() {
    let stack = Stack::up();
    let image = built("images/data-science");
    stack.run(&["workload", "create", "work", "--image", image.to_str().unwrap()]).ok();
    let id = stack.create("work").ok();
    let sum = "python3 -c 'import pandas; print(pandas.Series([20, 22]).sum())'";
    assert_eq!(stack.sh(&id, sum).ok(), "42");
    assert!(stack.sh(&id, "numpy-config --cflags").ok().starts_with("-I/usr/local/lib/python3"));
    crate::python::a_context_keeps_its_state(&stack, &id);
}
