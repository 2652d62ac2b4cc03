//! The image's entry command.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use super::Service;
use super::children::{Process, give_to_workload};
use super::launcher::Launch;

/// Gets the entry command's output and exit code. It is created before any workload process could
/// take the name.
const LOG: &str = "/tmp/entry.log";

impl Service {
    /// Starts the entry command of a sandbox that is not a job, if the image has one.
    pub(super) async fn start_entry(&self) -> io::Result<()> {
        if self.entry.is_empty() {
            return Ok(());
        }
        let mut log = File::options().append(true).create_new(true).open(LOG)?;
        let process = self.spawn_entry(log.try_clone()?.into()).await?;
        tokio::spawn(async move {
            writeln!(log, "sealroom: the entry command exited with {}", process.exit().await.code)
        });
        Ok(())
    }

    /// Standard output and error both go to `log`.
    pub(super) async fn spawn_entry(&self, log: OwnedFd) -> io::Result<Process> {
        let arguments: Vec<_> =
            self.entry.iter().map(|argument| argument.as_bytes().to_vec()).collect();
        let streams = [File::open("/dev/null")?.into(), give_to_workload(log.try_clone()?)?, log];
        let launch =
            Launch { arguments: &arguments, directory: &self.entry_directory, ..Launch::default() };
        self.children.spawn(launch, streams).await
    }
}
