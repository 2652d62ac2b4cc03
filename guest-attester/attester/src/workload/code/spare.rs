//! The interpreter that a warm guest starts before it is claimed, with the modules that its measured image names.
//! The first Python cell takes it, unless a new interpreter would differ.

use std::sync::{Arc, Mutex};
use std::{fs, io};

use sealroom_guest_boot::{LAYER, WORKSPACE};
use sealroom_proto::v1::{Language, RunCodeRequest};

use super::interpreter::Interpreter;
use crate::workload::children::Children;
use crate::{lock, log};

#[derive(Clone)]
pub(in crate::workload) struct Spare {
    children: Children,
    waiting: Arc<Mutex<Option<Interpreter>>>,
}

impl Spare {
    pub(super) fn new(children: Children) -> Self {
        Self { children, waiting: Arc::default() }
    }

    /// The imports go on after this returns.
    pub(in crate::workload) async fn start(&self, modules: &[String]) -> io::Result<()> {
        let interpreter = Interpreter::preloading(&self.children, modules).await?;
        *lock(&self.waiting) = Some(interpreter);
        Ok(())
    }

    pub(super) async fn take(&self, request: &RunCodeRequest) -> Option<Interpreter> {
        let spare = lock(&self.waiting).take_if(|_| request.language() == Language::Python)?;
        let is_current = !self.children.has_outlived_its_rules(&spare.process)
            && fs::read_dir(LAYER).is_ok_and(|mut changes| changes.next().is_none());
        let taken = if is_current { spare.take(&self.children, request).await } else { None };
        if taken.is_none() {
            log::write(
                "the preloaded interpreter has ended or is out of date, so a new one starts",
            );
        }
        taken
    }

    /// Ends it, and removes what its imports wrote. Call it before anything else has written. Returns whether
    /// there was one.
    pub(in crate::workload) async fn discard(&self) -> io::Result<bool> {
        let Some(spare) = lock(&self.waiting).take() else { return Ok(false) };
        spare.process.kill();
        spare.process.exit().await;
        spare.process.all_gone().await?;
        for entry in fs::read_dir(WORKSPACE)?.chain(fs::read_dir(LAYER)?) {
            let entry = entry?;
            let remove =
                if entry.file_type()?.is_dir() { fs::remove_dir_all } else { fs::remove_file };
            remove(entry.path())?;
        }
        Ok(true)
    }
}
