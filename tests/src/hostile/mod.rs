//! What a hostile host puts between its clients, its guests and their verifier.

mod host;
mod records;
mod route;

pub use host::HostBehaviour;
pub use records::{Fault, Sender, Tamper};
pub use route::Route;
