//! How far long work has come, on one line that a terminal redraws.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);

/// A progress line. It shows nothing for quick work or without a terminal, and is erased when
/// dropped.
pub(crate) struct StatusLine {
    due: Option<Instant>,
    is_drawn: bool,
}

impl Default for StatusLine {
    fn default() -> Self {
        let can_redraw = io::stderr().is_terminal()
            && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
        Self { due: can_redraw.then(|| Instant::now() + 2 * REDRAW_INTERVAL), is_drawn: false }
    }
}

impl StatusLine {
    pub(crate) fn draw(&mut self, text: impl FnOnce() -> String) {
        if self.due.is_some_and(|due| Instant::now() >= due) {
            drop(write!(io::stderr(), "\r\x1b[K{}", text()));
            self.due = Some(Instant::now() + REDRAW_INTERVAL);
            self.is_drawn = true;
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        if self.is_drawn {
            drop(write!(io::stderr(), "\r\x1b[K"));
        }
    }
}

/// Shows the elapsed seconds of work that reports no progress itself.
pub(crate) async fn waiting<T>(what: &str, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    let mut line = StatusLine::default();
    let start = Instant::now();
    loop {
        match tokio::time::timeout(REDRAW_INTERVAL, &mut work).await {
            Ok(done) => return done,
            Err(_) => line.draw(|| format!("{what}: {} s", start.elapsed().as_secs())),
        }
    }
}
