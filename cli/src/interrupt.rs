//! Ctrl-C, for commands that have something to clean up.

use std::fmt;
use std::pin::Pin;

#[derive(Debug)]
pub(crate) struct Interrupted;

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}

/// While this exists, Ctrl-C and SIGTERM end only the work that it guards.
pub(crate) struct Interrupt(Option<Pin<Box<dyn Future<Output = ()>>>>);

impl Interrupt {
    pub(crate) fn catch() -> std::io::Result<Self> {
        Ok(Self(Some(Box::pin(sealroom_rpc::shutdown_signal()?))))
    }

    pub(crate) async fn guard<T, E: Into<anyhow::Error>>(
        &mut self,
        work: impl Future<Output = Result<T, E>>,
    ) -> anyhow::Result<T> {
        if let Some(signal) = &mut self.0 {
            tokio::select! {
                biased;
                () = signal => self.0 = None,
                outcome = work => return outcome.map_err(Into::into),
            }
        }
        Err(Interrupted.into())
    }
}
