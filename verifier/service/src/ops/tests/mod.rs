//! The verifier's decisions, on a real state folder and with evidence from real handshakes.

mod audit;
mod claims;
mod endorsements;
mod federation;
mod guests;
mod identities;
mod peers;
mod rights;
mod rotation;
mod scene;
mod secrets;
mod state;
mod web;
