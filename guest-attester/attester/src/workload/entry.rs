//! The image's entry command, which starts once the sandbox is claimed.

use std::fs::File;
use std::io::{self, Write};

use super::children::give_to_workload;
use super::launcher::Launch;
use super::{Service, lock};

/// Its output, and then how it ended. No workload process exists yet that could have taken the name.
const LOG: &str = "/tmp/entry.log";

impl Service {
    /// Starts the entry command, if there is one. Only the first call does anything.
    pub(crate) async fn start_entry(&self) -> io::Result<()> {
        let Some(arguments) = lock(&self.entry).take() else { return Ok(()) };
        let (arguments, children): (Vec<_>, _) =
            (arguments.into_iter().map(String::into_bytes).collect(), self.children.clone());
        let mut log = File::options().append(true).create_new(true).open(LOG)?;
        let streams = [
            File::open("/dev/null")?.into(),
            give_to_workload(log.try_clone()?)?,
            log.try_clone()?.into(),
        ];
        // In a task of its own, so that a client which leaves now does not cancel it.
        let start = tokio::spawn(async move {
            let process = children
                .spawn(Launch { arguments: &arguments, ..Launch::default() }, streams)
                .await?;
            tokio::spawn(async move {
                writeln!(
                    log,
                    "sealroom: the entry command exited with {}",
                    process.exit().await.code
                )
            });
            Ok(())
        });
        start.await?
    }
}
