//! The three listeners. Each parses requests into types and hands them to [`crate::ops`].

pub(crate) mod clients;
pub(crate) mod guests;
mod views;
pub(crate) mod web;

use std::sync::Arc;

use sealroom_formats::Timestamp;
use sealroom_identity::PublicKey;
use tonic::Status;

use crate::error::Error;
use crate::ops::Verifier;

/// Room for the largest secret or policy, with its framing.
const MAX_REQUEST_BYTES: usize = 256 << 10;

/// Runs an operation off the network threads, since it may wait for the disk.
async fn blocking<T: Send + 'static>(
    verifier: &Arc<Verifier>,
    operation: impl FnOnce(&Verifier, Timestamp) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let verifier = Arc::clone(verifier);
    tokio::task::spawn_blocking(move || operation(&verifier, Timestamp::now()))
        .await
        .map_err(Error::internal)?
}

fn public_key(name: &str, der: &[u8]) -> Result<PublicKey, Status> {
    PublicKey::from_der(der).map_err(|error| Status::invalid_argument(format!("{name}: {error}")))
}
