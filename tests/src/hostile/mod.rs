//! What a hostile host puts between its clients, its guests and their verifier.

mod host;
mod records;
mod route;

pub use host::Conduct;
pub use records::{Harm, Sender, Tamper};
pub use route::Route;
