//! The native part of the Python package `sealroom`: the Rust client, call by call. The package's
//! own modules give it names and types. `python/sealroom/_native.pyi` describes this side.
//!
//! Nothing here may call Python code: no callback, no `json.loads`, no `Path.__fspath__`. Such code
//! can lose the GIL. If the interpreter exits meanwhile, Python before 3.14 ends that thread by
//! unwinding through Rust's frames, which aborts the process. PyO3 guards only its own waits for
//! the GIL. Signal handlers may run, since the main thread is never ended so.
#![forbid(unsafe_code)]

mod call;
mod client;
mod failure;
mod notifier;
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
    use crate::notifier::Notifier;
    #[pymodule_export]
    use crate::peer::{Endpoint, Stream, simulated_chip};
    #[pymodule_export]
    use crate::sandbox::Sandbox;
    #[pymodule_export]
    use crate::verify::{verify, verify_receipt};
}
