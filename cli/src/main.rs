//! The `sealroom` command.
#![forbid(unsafe_code)]

fn main() {}
