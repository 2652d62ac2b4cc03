//! What is issued verifies, and each hostile variant of it is refused for its own cause.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod agents;
mod credentials;
mod dids;
mod parsers;
mod presentations;
mod scene;
mod svids;
