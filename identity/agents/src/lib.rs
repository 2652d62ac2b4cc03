//! The documents by which agents describe themselves in A2A (Agent2Agent) and ANP (Agent Network
//! Protocol).
#![forbid(unsafe_code)]

pub mod a2a;
pub mod anp;
