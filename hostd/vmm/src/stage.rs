//! How far a boot has come. An SEV-SNP guest's console is silent, so this may be the only clue to a failure.

use std::fmt;
use std::sync::{Mutex, PoisonError};

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// The boot stub (the image's firmware) asks nothing of the host, so its end does not show.
    #[default]
    Stub,
    /// Linux has changed a page's state, or used a port.
    Kernel,
    /// Only the attester (the guest's first process) reads a disk.
    Attester,
    /// The guest has sent its first message on its serial channel to the host, so the boot is complete.
    Greeted,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stub => "in the boot stub or Linux's decompressor",
            Self::Kernel => "while Linux was starting",
            Self::Attester => "while the attester was setting it up",
            Self::Greeted => "after its boot",
        })
    }
}

#[derive(Default)]
pub(crate) struct Progress(Mutex<Stage>);

impl Progress {
    /// Returns the furthest stage so far.
    pub(crate) fn reach(&self, stage: Stage) -> Stage {
        let mut furthest = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *furthest = stage.max(*furthest);
        *furthest
    }

    /// A guest that ends before its greeting has failed, however it ends.
    pub(crate) fn classify_exit(&self, end: anyhow::Result<()>) -> anyhow::Result<()> {
        match (self.reach(Stage::Stub), end) {
            (Stage::Greeted, end) => end,
            (stage, Ok(())) => Err(anyhow::anyhow!("the guest stopped {stage}")),
            (stage, Err(error)) => Err(error.context(format!("the guest stopped {stage}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_end_before_the_greeting_is_a_failure_that_names_its_stage() {
        let progress = Progress::default();
        let verdict = |end| progress.classify_exit(end).map_err(|error| format!("{error:#}"));
        assert_eq!(
            verdict(Ok(())).unwrap_err(),
            "the guest stopped in the boot stub or Linux's decompressor"
        );
        progress.reach(Stage::Attester);
        progress.reach(Stage::Kernel);
        assert_eq!(
            verdict(Err(anyhow::anyhow!("a cause"))).unwrap_err(),
            "the guest stopped while the attester was setting it up: a cause"
        );
        progress.reach(Stage::Greeted);
        assert_eq!(verdict(Ok(())), Ok(()));
    }
}
