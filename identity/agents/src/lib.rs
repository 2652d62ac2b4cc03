//! The documents of A2A and ANP agents.
#![forbid(unsafe_code)]

pub mod a2a;
pub mod anp;
