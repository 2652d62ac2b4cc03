//! The Rust client of Sealroom.
