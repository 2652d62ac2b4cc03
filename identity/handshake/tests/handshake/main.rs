//! Whole handshakes over in-memory streams, with simulated evidence.
#![cfg(test)]

mod parties;
mod proofs;
mod protocol;
mod verdicts;
