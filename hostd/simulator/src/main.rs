//! A simulated SEV-SNP security processor.

fn main() {}
