//! The verifier's decisions, on a real state folder and with evidence from real handshakes.

mod audit;
mod claims;
mod endorsements;
mod guests;
mod rights;
mod scene;
mod secrets;
mod state;
