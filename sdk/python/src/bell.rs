//! How Rust's threads wake an event loop without entering the interpreter.

use std::sync::{Mutex, PoisonError, mpsc};

use pyo3::prelude::*;

/// A queue of tickets, each of which stands for a wait that can go on.
#[pyclass(frozen, module = "sealroom._native")]
pub(crate) struct Bell {
    sender: mpsc::Sender<u64>,
    tickets: Mutex<mpsc::Receiver<u64>>,
}

impl Bell {
    pub(crate) fn ringer(&self, ticket: u64) -> impl FnOnce() + use<> {
        let sender = self.sender.clone();
        // Nobody waits for a bell that is gone.
        move || sender.send(ticket).unwrap_or_default()
    }
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> Self {
        let (sender, tickets) = mpsc::channel();
        Self { sender, tickets: Mutex::new(tickets) }
    }

    /// The next ticket. It blocks without the GIL, and heeds no signal.
    fn wait(&self, py: Python<'_>) -> Option<u64> {
        py.detach(|| self.tickets.lock().unwrap_or_else(PoisonError::into_inner).recv().ok())
    }
}
