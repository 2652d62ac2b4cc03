//! The image's entry command, which starts once the sandbox is claimed.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::fchown;
use std::process::Stdio;

use sealroom_guest_boot::WORKLOAD_UID;

use super::Service;
use super::exec::shell_code;

/// Its output, and then how it ended. No workload process exists yet that could have taken the name.
const LOG: &str = "/tmp/entry.log";

impl Service {
    /// Starts the entry command, if there is one. Only the first call does anything.
    pub(crate) fn start_entry(&self) -> io::Result<()> {
        let Some(arguments) = self.entry.lock().ok().and_then(|mut entry| entry.take()) else {
            return Ok(());
        };
        let mut log = File::options().append(true).create_new(true).open(LOG)?;
        fchown(&log, Some(WORKLOAD_UID), Some(WORKLOAD_UID))?;
        let mut command = self.launcher.command(&arguments);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
        let (_, exit) = self.children.spawn(&mut command)?;
        tokio::spawn(async move {
            if let Ok(status) = exit.await {
                drop(writeln!(
                    log,
                    "sealroom: the entry command exited with {}",
                    shell_code(status)
                ));
            }
        });
        Ok(())
    }
}
