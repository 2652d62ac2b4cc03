//! The client against a loopback key service.
#![cfg(test)]

mod bundles;
mod crls;
mod lookups;
mod outages;
mod scene;
