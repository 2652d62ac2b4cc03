//! A caching client for AMD's key distribution service.
//!
//! [`KeyService::complete`] adds what a report's endorsements lack. Neither the service nor the
//! cache is trusted: each answer and each cached file must verify under the appraiser's roots and
//! be what was asked for. Every call blocks, and any number of threads and processes may share
//! one cache.
#![forbid(unsafe_code)]

mod address;
mod bundle;
mod cache;
mod complete;
mod error;
mod http;
mod limits;
mod service;
mod single_flight;

pub use address::{Address, AddressError};
pub use bundle::{Imported, MAX_BUNDLE_BYTES, to_pem};
pub use cache::Stored;
pub use complete::FetchPolicy;
pub use error::Error;
pub use limits::{Limits, Rate};
pub use service::{KeyService, Source};
