//! Launches measured VMs and relays their bytes.

fn main() {}
