//! The sealroom command.

fn main() {}
