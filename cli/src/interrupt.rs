//! Ctrl-C, for commands that have something to clean up.

use std::fmt;
use std::io::IsTerminal;
use std::pin::Pin;

use tokio::signal::unix::{SignalKind, signal};

#[derive(Debug)]
pub(crate) struct Interrupted;

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}

/// While this exists, Ctrl-C, SIGTERM and a closed terminal end only the work that it guards.
pub(crate) struct Interrupt(Option<Pin<Box<dyn Future<Output = ()> + Send>>>);

impl Interrupt {
    pub(crate) fn catch() -> std::io::Result<Self> {
        let shutdown = sealroom_rpc::shutdown_signal()?;
        // Under `nohup` standard error is no terminal, and the signal must stay ignored.
        let hangup =
            std::io::stderr().is_terminal().then(|| signal(SignalKind::hangup())).transpose()?;
        Ok(Self(Some(Box::pin(async move {
            tokio::select! {
                () = shutdown => {}
                Some(()) = async { hangup?.recv().await } => {}
            }
        }))))
    }

    #[cfg(feature = "sandboxes")]
    pub(crate) async fn arrival(&mut self) {
        drop(self.guard(std::future::pending::<anyhow::Result<()>>()).await);
    }

    /// Fails if a signal has arrived.
    #[cfg(feature = "sandboxes")]
    pub(crate) async fn check(&mut self) -> anyhow::Result<()> {
        self.guard(std::future::ready(anyhow::Ok(()))).await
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
