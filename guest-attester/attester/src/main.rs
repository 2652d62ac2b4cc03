//! PID 1 of a sandbox: attests, and runs the workload.

fn main() {}
