//! How Rust's threads wake an event loop without entering the interpreter.

use std::sync::{Mutex, PoisonError, mpsc};

use pyo3::prelude::*;

/// A queue of IDs, each naming a wait that is ready to resume.
#[pyclass(frozen, module = "sealroom._native")]
pub(crate) struct Notifier {
    sender: mpsc::Sender<u64>,
    wait_ids: Mutex<mpsc::Receiver<u64>>,
}

impl Notifier {
    pub(crate) fn callback(&self, wait_id: u64) -> impl FnOnce() + use<> {
        let sender = self.sender.clone();
        // If the notifier is gone, nobody is waiting.
        move || sender.send(wait_id).unwrap_or_default()
    }
}

#[pymethods]
impl Notifier {
    #[new]
    fn new() -> Self {
        let (sender, wait_ids) = mpsc::channel();
        Self { sender, wait_ids: Mutex::new(wait_ids) }
    }

    /// The next ID. It blocks without the GIL, and ignores signals.
    fn wait(&self, py: Python<'_>) -> Option<u64> {
        py.detach(|| self.wait_ids.lock().unwrap_or_else(PoisonError::into_inner).recv().ok())
    }
}
