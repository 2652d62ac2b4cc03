//! Appraises guests, records claims and releases secrets.

fn main() {}
