//! Connecting this process's terminal to a command in the sandbox.

use std::io::{self, IsTerminal};

use rustix::termios::{self, OptionalActions, Termios};
use sealroom_sdk::{Exit, Process, Sandbox};
use tokio::io::{AsyncReadExt, AsyncWriteExt, stderr, stdin, stdout};
use tokio::signal::unix::{SignalKind, signal};

use crate::interrupt::{Interrupt, Interrupted};

/// Ctrl-].
const DETACH: u8 = 0x1d;

/// Rows and columns.
pub(super) fn size() -> (u16, u16) {
    let size = termios::tcgetwinsize(io::stdin()).ok().filter(|size| size.ws_row > 0);
    size.map_or((24, 80), |size| (size.ws_row, size.ws_col))
}

/// Passes each key through as it is, until this is dropped.
struct Raw(Termios);

impl Raw {
    fn enter() -> io::Result<Self> {
        let before = termios::tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

pub(super) async fn relay(
    process: Process,
    sandbox: &Sandbox,
    may_detach: bool,
) -> anyhow::Result<Exit> {
    if !io::stdin().is_terminal() {
        return Ok(process.relay(stdin(), stdout(), stderr()).await?);
    }
    let id = process.id();
    let mut resized = signal(SignalKind::window_change())?;
    let mut interrupt = Interrupt::catch()?;
    let _raw = Raw::enter()?;
    let (mut keys, typed) = tokio::io::duplex(4096);
    let type_keys = async {
        let mut keyboard = stdin();
        let mut buffer = [0; 1024];
        while let count @ 1.. = keyboard.read(&mut buffer).await?
            && !(may_detach && buffer[..count].contains(&DETACH))
        {
            keys.write_all(&buffer[..count]).await?;
        }
        Err(anyhow::Error::from(Interrupted))
    };
    let follow_size = async {
        loop {
            let (rows, columns) = size();
            // The command may have just ended.
            drop(sandbox.resize(id, rows, columns).await);
            resized.recv().await;
        }
    };
    tokio::select! {
        exit = interrupt.guard(process.relay(typed, stdout(), stderr())) => exit,
        ended = type_keys => ended,
        never = follow_size => never,
    }
}
