//! Agents on a simulated chip, honest and hostile.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod adapters;
mod refusals;
mod scene;
mod streams;
