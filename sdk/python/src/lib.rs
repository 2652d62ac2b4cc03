//! The native part of the Python package `sealroom`: the Rust client, call by call. The package's
//! own modules give it names and types. `python/sealroom/_native.pyi` describes this side.
#![forbid(unsafe_code)]

mod call;
mod client;
mod failure;
mod peer;
mod sandbox;
mod values;
mod verify;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::call::Call;
    #[pymodule_export]
    use crate::client::Client;
    #[pymodule_export]
    use crate::peer::{Endpoint, Stream, simulated_chip};
    #[pymodule_export]
    use crate::sandbox::Sandbox;
    #[pymodule_export]
    use crate::verify::{verify, verify_receipt};
}
